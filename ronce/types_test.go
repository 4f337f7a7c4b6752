package ronce_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord"
	"github.com/rcoord/rcoord/rcoordtest"
	"github.com/rcoord/rcoord/ronce"
)

// Money has its data where JSON cannot see it.
type Money struct{ cents int }

// oneWay can be written as JSON, and not read back.
type oneWay struct{ cents int }

func (o oneWay) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]int{"cents": o.cents}) }

// emptyMessage is shaped like a protobuf message without fields.
type emptyMessage struct{ _, sizeCache int32 } //nolint:unused // As generated code has it.

func (*emptyMessage) ProtoMessage() {}

// line adds a computed field to its JSON.
type line struct{ Price, Count int }

func (l line) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"Price": l.Price, "Count": l.Count, "Total": l.Price * l.Count})
}

type node struct {
	*node //nolint:unused // It makes the type embed itself.
	Name  string
	Next  *node
}

// dated has the methods of its time.Time, which know nothing of its other field.
type dated[T any] struct {
	time.Time
	Value T
}

// stamped has methods of its own, which carry both fields.
type stamped[T any] struct {
	time.Time
	Value T
}

func (s stamped[T]) MarshalJSON() ([]byte, error) { return json.Marshal([]any{s.Time, s.Value}) }

func (s *stamped[T]) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&s.Time, &s.Value})
}

// optional has only the method to unmarshal of its own, which fills the other field.
type optional struct {
	time.Time
	Present bool
}

func (o *optional) UnmarshalJSON(data []byte) error {
	o.Present = true
	return o.Time.UnmarshalJSON(data)
}

// charge has only a method to unmarshal, as the types of many API clients do.
type charge struct{ Cents int }

func (c *charge) UnmarshalJSON(data []byte) error {
	type plain charge
	return json.Unmarshal(data, (*plain)(c))
}

// notedLine has a method to marshal of its own, which carries both fields.
type notedLine struct {
	line
	Note string
}

func (n notedLine) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"Price": n.Price, "Count": n.Count, "Note": n.Note})
}

// level has only a method to marshal as text.
type level int

func (level) MarshalText() ([]byte, error) { return []byte("high"), nil }

type (
	Order    struct{ ID, Cents int }
	Customer struct{ ID int }
)

func group[T any](t *testing.T, c *rcoord.Client, opts ...ronce.Option) *ronce.Group[T] {
	g := ronce.New[T](c, "p:", time.Hour, opts...)
	require.NoError(t, ronce.New[int](c, "p:", time.Hour).Forget(t.Context(), "k"))
	return g
}

func requireRefused[T any](t *testing.T, c *rcoord.Client, why string) {
	t.Helper()
	_, err := group[T](t, c).Do(t.Context(), "k", func(context.Context) (none T, _ error) {
		t.Errorf("the function ran for a %T", none)
		return none, nil
	})
	require.ErrorIs(t, err, ronce.ErrInvalid)
	require.ErrorContains(t, err, why)
	require.False(t, ran(err))
}

// requireCarried requires that the runner and a later caller both get the value.
func requireCarried[T any](t *testing.T, c *rcoord.Client, value T, opts ...ronce.Option) {
	t.Helper()
	var none T
	g := group[T](t, c, opts...)
	requireGets(t, value, g, value)
	requireGets(t, value, g, none)
}

func TestTypesWhoseDataJSONCannotSeeAreRefused(t *testing.T) {
	c := rcoordtest.New(t)
	const hidden = "Money has data in the unexported field cents"
	requireRefused[Money](t, c, hidden)
	requireRefused[*Money](t, c, hidden)
	requireRefused[[]Money](t, c, hidden)
	requireRefused[map[string][2]Money](t, c, hidden)
	requireRefused[struct{ Order struct{ Total Money } }](t, c, "field Order: field Total: ronce_test."+hidden)
	requireRefused[struct {
		Money
		SKU string
	}](t, c, "unexported field cents")
	requireRefused[struct {
		SKU   string
		cents int
	}](t, c, "unexported field cents")
	requireRefused[struct {
		sync.Mutex
		cents int
	}](t, c, "unexported")
	requireRefused[oneWay](t, c, "unexported")
	requireRefused[map[string]big.Int](t, c, "unexported") // JSON cannot call its methods there.
	requireRefused[chan int](t, c, "no form in JSON")
	requireRefused[struct{ Undo func() }](t, c, "no form in JSON")
	requireRefused[map[float64]int](t, c, "keys")
}

func TestTypesThatLoseAFieldByEmbeddingAreRefused(t *testing.T) {
	c := rcoordtest.New(t)
	const twice = `two fields named "ID"`
	requireRefused[struct {
		Order
		Customer
	}](t, c, twice)
	requireRefused[struct {
		*Order
		Receipt string `json:"ID"`
	}](t, c, twice)

	const promoted = "which leave out the field"
	requireRefused[dated[int]](t, c, promoted+" Value")
	requireRefused[[]struct{ dated[int] }](t, c, promoted+" Value")
	requireRefused[struct {
		*big.Int
		Currency string
	}](t, c, promoted+" Currency")
	requireRefused[struct {
		netip.Addr
		port int
	}](t, c, promoted+" port")

	noon := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	requireCarried(t, c, struct{ time.Time }{noon})
	requireCarried(t, c, stamped[int]{noon, 1999})
	requireCarried(t, c, struct{ stamped[int] }{stamped[int]{noon, 1999}})
	requireCarried(t, c, optional{noon, true})
	requireCarried(t, c, struct {
		Order
		Customer `json:"customer"`
	}{Order{1, 1999}, Customer{2}})
}

func TestTypesThatLoseAFieldToOneEmbeddedMethodAreRefused(t *testing.T) {
	c := rcoordtest.New(t)
	const promoted = "which leave out the field Note"
	requireRefused[struct {
		charge
		Note string
	}](t, c, promoted)
	requireRefused[struct {
		line
		Note string
	}](t, c, promoted)
	requireRefused[struct {
		level
		Note string
	}](t, c, promoted)

	requireCarried(t, c, struct{ charge }{charge{1999}})
	requireCarried(t, c, struct{ line }{line{3, 2}})
	requireCarried(t, c, notedLine{line{3, 2}, "a gift"})
	requireCarried(t, c, struct {
		Charge charge
		Note   string
	}{charge{1999}, "a gift"})
}

func TestTypesThatJSONCarriesAreAccepted(t *testing.T) {
	c := rcoordtest.New(t)
	type guarded struct {
		mu    sync.Mutex //nolint:unused // Bookkeeping.
		Lock  sync.RWMutex
		dirty bool   `json:"-"` //nolint:unused // Bookkeeping.
		Undo  func() `json:"-"`
		Cents int
	}
	type inner struct{ Cents int }
	requireCarried(t, c, struct{}{})
	requireCarried(t, c, time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC))
	requireCarried(t, c, big.NewInt(1999))
	requireCarried(t, c, *big.NewInt(1999))
	requireCarried(t, c, struct{ Total big.Int }{*big.NewInt(1999)})
	requireCarried(t, c, map[netip.Addr]json.RawMessage{netip.IPv6Loopback(): []byte(`{"a":1}`)})
	requireCarried(t, c, &guarded{Cents: 1999})
	requireCarried(t, c, struct{ inner }{inner{1999}})
	requireCarried(t, c, &emptyMessage{})
	requireCarried(t, c, node{Name: "a", Next: &node{Name: "b"}})
	requireCarried(t, c, map[string]any{"cents": 1999.0})
	requireCarried(t, c, struct{ Declined error }{})
	requireCarried(t, c, []line{{Price: 3, Count: 2}})
	requireCarried(t, c, Money{99}, ronce.WithCodec(
		func(v any) ([]byte, error) { return []byte{byte(v.(Money).cents & 0xff)}, nil },
		func(data []byte, v any) error {
			v.(*Money).cents = int(data[0])
			return nil
		}))
}

func requireDoesNotFit[Reader any](t *testing.T, c *rcoord.Client, stored string) {
	t.Helper()
	requireGets(t, json.RawMessage(stored), group[json.RawMessage](t, c), json.RawMessage(stored))
	var none Reader
	got, err := ronce.New[Reader](c, "p:", time.Hour).Do(t.Context(), "k", give(none))
	require.ErrorIs(t, err, ronce.ErrDecode)
	require.ErrorContains(t, err, `unknown field "Amount"`)
	require.Zero(t, got)
}

func TestStoredFieldThatTheTypeLacks(t *testing.T) {
	c := rcoordtest.New(t)
	type price struct{ Cents int }
	requireDoesNotFit[price](t, c, `{"Amount":1999}`)
	requireDoesNotFit[map[string][]*price](t, c, `{"tea":[{"Cents":1},{"Amount":1999}]}`)
	requireDoesNotFit[[]line](t, c, `[{"Amount":3,"Count":2,"Total":6}]`)
}

// requireRunsOnce requires that the runner gets its value with the error, and later callers the error.
func requireRunsOnce[T any](t *testing.T, c *rcoord.Client, want error, value T) {
	t.Helper()
	g := group[T](t, c)
	got, first := g.Do(t.Context(), "k", give(value))
	require.Equal(t, value, got)
	require.ErrorIs(t, first, want)
	require.True(t, ran(first))

	got, later := g.TryDo(t.Context(), "k", give(value))
	require.Zero(t, got)
	require.ErrorIs(t, later, want)
	require.False(t, ran(later))
	_, reason, _ := strings.Cut(first.Error(), `"p:k"`)
	require.ErrorContains(t, later, reason)
}

func TestWorkThatSucceededIsNotRepeatedForItsResult(t *testing.T) {
	c := rcoordtest.New(t)
	type receipt struct {
		ID       string
		Declined error
	}
	requireRunsOnce(t, c, ronce.ErrInvalid, strings.Repeat("x", 1<<20))
	requireRunsOnce(t, c, ronce.ErrInvalid, math.Inf(1))
	requireRunsOnce(t, c, ronce.ErrDecode, receipt{"r-1", errors.New("the voucher has expired")})
}

func TestWorkIsNotRepeatedBecauseTheCodecPanics(t *testing.T) {
	c := rcoordtest.New(t)
	g := group[string](t, c, ronce.WithCodec(func(any) ([]byte, error) { panic("oops") }, json.Unmarshal))
	var waiting <-chan error
	require.PanicsWithValue(t, "oops", func() {
		_, _ = g.Do(t.Context(), "k", func(context.Context) (string, error) {
			waiting = waiter(t, c)
			return "charged", nil
		})
	})
	_, later := g.Do(t.Context(), "k", give("charged twice"))
	for _, err := range []error{<-waiting, later} {
		require.ErrorIs(t, err, ronce.ErrInvalid)
		require.ErrorContains(t, err, "the codec panicked")
	}
}
