package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/cmd/rcoord/internal/screen"
	"github.com/rcoord/rcoord/cmd/rcoord/internal/survey"
)

// holder names who holds an entry, or is empty.
func holder(e survey.Entry) string {
	who := cmp.Or(e.Label, e.Holder)
	if e.Foreign {
		who += " (not rcoord)"
	}
	if e.Holders > 1 {
		who += fmt.Sprintf(" and %d more", e.Holders-1)
	}
	return who
}

// state is what an entry's kind counts, or is empty.
func state(e survey.Entry) string {
	switch {
	case len(e.Periods) > 1:
		return periods(e)
	case e.Kind == survey.Semaphore, e.Kind == survey.Rate, e.Kind == survey.Window:
		return fmt.Sprintf("%d of %d taken", e.Value, e.Limit)
	case e.Kind == survey.Shared:
		return fmt.Sprintf("%d reading", e.Holders)
	case e.Kind == survey.Counter:
		return fmt.Sprintf("%d available", e.Value)
	case e.Kind == survey.Once && e.Holders > 0:
		return "running"
	case e.Kind == survey.Once:
		return "result kept"
	case e.Aborted:
		return "aborted"
	case e.Kind == survey.Latch:
		return fmt.Sprintf("%d to go", e.Value)
	}
	return ""
}

// periods is the state of a limiter that has several.
func periods(e survey.Entry) string {
	var counts []string
	for _, period := range e.Periods {
		counts = append(counts, fmt.Sprintf("%d of %d taken (%v)", period.Used, period.Limit, period.Per))
	}
	return strings.Join(counts, ", ")
}

func timeLeft(e survey.Entry) string {
	left := time.Duration(e.TTL) * time.Millisecond
	switch {
	case e.TTL < 0:
		return "no expiry"
	case e.TTL == 0:
		return ""
	case left < time.Second:
		return left.String()
	}
	return left.Round(time.Second).String()
}

func table(entries []survey.Entry) []string {
	rows := [][]string{{"NAME", "KIND", "STATE", "LEFT", "WAITERS", "HOLDER"}}
	for _, e := range entries {
		rows = append(rows, []string{
			e.Name, e.Kind, cmp.Or(state(e), "-"), cmp.Or(timeLeft(e), "-"), strconv.Itoa(e.Waiters), cmp.Or(holder(e), "-"),
		})
	}
	return screen.Columns(rows)
}

func details(e survey.Entry) []string {
	var rows [][]string
	add := func(field, value string) {
		if value != "" {
			rows = append(rows, []string{field, value})
		}
	}
	add("name", e.Name)
	add("kind", e.Kind)
	add("state", state(e))
	add("reason", e.Reason)
	add("holder", holder(e))
	if e.Label != "" {
		add("id", e.Holder)
	}
	add("left", timeLeft(e))
	add("waiters", strconv.Itoa(e.Waiters))
	return screen.Columns(rows)
}

func printLines(lines []string) error {
	_, err := fmt.Println(strings.Join(lines, "\n"))
	return err
}
