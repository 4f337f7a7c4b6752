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

// holder says who holds an entry. It returns an empty text if nobody does.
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
			e.Name, e.Kind, cmp.Or(e.State, "-"), cmp.Or(timeLeft(e), "-"), strconv.Itoa(e.Waiters), cmp.Or(holder(e), "-"),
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
	add("state", e.State)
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
