package rcoordotel_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/internal/support/exampleenv"
	"github.com/rcoord/rcoord/rcoordotel"
	"github.com/rcoord/rcoord/rlock"
)

func ExampleNewObserver() {
	spans := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	// Without options it uses the global providers.
	observer, err := rcoordotel.NewObserver(rcoordotel.WithTracerProvider(tracers))
	if err != nil {
		log.Fatal(err)
	}
	c, stop := exampleenv.Client(rcoord.WithObserver(observer)) // In your program: rcoord.New or rcoord.Dial.
	defer stop()

	err = rlock.New(c, "sku:42").Do(context.Background(), func(context.Context) error { return nil })
	if err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.Ended() {
		fmt.Print(span.Name())
		for _, attribute := range span.Attributes() {
			fmt.Printf(" %s=%s", attribute.Key, attribute.Value.AsString())
		}
		fmt.Println()
	}
	// Output:
	// rcoord.acquire rcoord.primitive=lock rcoord.key=sku:42 rcoord.outcome=ok
	// rcoord.hold rcoord.primitive=lock rcoord.key=sku:42 rcoord.outcome=ok
}
