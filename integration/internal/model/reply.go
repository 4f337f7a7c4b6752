package model

import (
	"math"
	"strconv"
	"strings"
)

// Kind is the type of a Reply.
type Kind uint8

// The kinds. A script's reply is one of the first six.
const (
	Nil    Kind = iota
	Int         // Int
	Bulk        // Text
	Status      // Text
	Error       // Text, which begins with the error's code
	Array       // Items
	Double      // Text
	Set         // Items
	Map         // Items: a key, its value, and so on
	Pairs       // Items: a member, its score, and so on
	Push        // Items
)

// Reply is what a command answers. Its fields have RESP2's shape, which is what a script sees.
type Reply struct {
	Kind  Kind
	Int   int64
	Text  string
	Items []Reply
}

var ok = Reply{Kind: Status, Text: "OK"}

func integer[N int | int64](n N) Reply { return Reply{Kind: Int, Int: int64(n)} }
func bulk(s string) Reply              { return Reply{Kind: Bulk, Text: s} }
func failure(s string) Reply           { return Reply{Kind: Error, Text: s} }
func double(f float64) Reply           { return Reply{Kind: Double, Text: formatFloat(f, 17)} }

func boolean(b bool) Reply {
	if b {
		return integer(1)
	}
	return integer(0)
}

func optional(s string, found bool) Reply {
	if found {
		return bulk(s)
	}
	return Reply{}
}

func bulks(kind Kind, texts []string) Reply {
	items := make([]Reply, len(texts))
	for i, text := range texts {
		items[i] = bulk(text)
	}
	return Reply{Kind: kind, Items: items}
}

// formatFloat is C's %.14g or %.17g.
func formatFloat(f float64, digits int) string {
	switch {
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	case f != 0 && f == math.Trunc(f) && math.Abs(f) < math.Pow10(digits):
		return strconv.FormatInt(int64(f), 10)
	}
	return strconv.FormatFloat(f, 'g', digits, 64)
}

// String returns the reply on one line, for a transcript.
func (r Reply) String() string {
	switch r.Kind {
	case Nil:
		return "nil"
	case Int:
		return strconv.FormatInt(r.Int, 10)
	case Bulk:
		return strconv.Quote(r.Text)
	case Status, Double:
		return r.Text
	case Error:
		return "-" + r.Text
	}
	items := make([]string, len(r.Items))
	for i, item := range r.Items {
		items[i] = item.String()
	}
	return "[" + strings.Join(items, " ") + "]"
}

var oneLine = strings.NewReplacer("\r", " ", "\n", " ")

// AppendRESP3 appends the reply as it travels.
func (r Reply) AppendRESP3(b []byte) []byte {
	head := func(mark byte, n int) { b = append(strconv.AppendInt(append(b, mark), int64(n), 10), "\r\n"...) }
	line := func(mark, text string) []byte { return append(append(append(b, mark...), text...), "\r\n"...) }
	switch r.Kind {
	case Nil:
		return line("_", "")
	case Int:
		return line(":", strconv.FormatInt(r.Int, 10))
	case Status:
		return line("+", r.Text)
	case Error:
		return line("-", oneLine.Replace(r.Text))
	case Double:
		return line(",", r.Text)
	case Bulk:
		head('$', len(r.Text))
		return line("", r.Text)
	case Array:
		head('*', len(r.Items))
	case Set:
		head('~', len(r.Items))
	case Push:
		head('>', len(r.Items))
	case Map:
		head('%', len(r.Items)/2)
	case Pairs:
		head('*', len(r.Items)/2)
	}
	for i, item := range r.Items {
		if r.Kind == Pairs && i%2 == 0 {
			head('*', 2)
		}
		b = item.AppendRESP3(b)
	}
	return b
}
