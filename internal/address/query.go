package address

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rcoord/rcoord/internal/errs"
)

// query is a URL's parameters. It remembers which were used, and the first that was wrong.
type query struct {
	parameters []*parameter
	err        error
}

type parameter struct {
	name, raw string
	used      bool
}

// switches are the parameters that need no value.
var switches = []string{"ssl", "tls", "skip_verify"}

// parseQuery keeps the pairs that url.ParseQuery would drop. It fails for a name with an '@',
// which shows that a password with a raw '?' has been read as the query.
func parseQuery(raw string) (*query, bool) {
	q := &query{}
	previous := ""
	for pair := range strings.FieldsFuncSeq(raw, func(r rune) bool { return r == '&' }) {
		name, value, paired := strings.Cut(pair, "=")
		if strings.Contains(name, "@") {
			return nil, false
		}
		mayBeRestOfPassword := !paired && strings.HasSuffix(previous, "password") && !slices.Contains(switches, name)
		if mayBeRestOfPassword {
			name = "the text after the password" // The name is quoted in a warning, so it must not be a secret.
		}
		q.parameters = append(q.parameters, &parameter{name: name, raw: value})
		previous = strings.ToLower(name)
	}
	return q, true
}

func (q *query) refuse(format string, args ...any) {
	q.err = cmp.Or(q.err, errs.Invalid("url: "+format, args...))
}

// find returns the first parameter of a name, or nil.
func (q *query) find(name string) *parameter {
	for _, p := range q.parameters {
		if strings.EqualFold(p.name, name) {
			return p
		}
	}
	return nil
}

func (q *query) has(name string) bool { return q.find(name) != nil }

func (q *query) use(p *parameter) string {
	p.used = true
	value, err := url.QueryUnescape(p.raw)
	if err != nil {
		q.refuse("in the value of %s, write %% as %%25", p.name)
	}
	return value
}

func (q *query) all(name string) (values []string) {
	for _, p := range q.parameters {
		if strings.EqualFold(p.name, name) {
			values = append(values, q.use(p))
		}
	}
	return values
}

// fill sets a field that is still empty. A parameter that contradicts the field stays unused.
func (q *query) fill(field *string, name string) {
	if p := q.find(name); p != nil {
		value := q.use(p)
		*field = cmp.Or(*field, value)
		p.used = *field == value
	}
}

// oneOf returns a parameter's value if that is among those given. Any other stays unused.
func (q *query) oneOf(name string, values ...string) string {
	p := q.find(name)
	if p == nil || !slices.Contains(values, p.raw) {
		return ""
	}
	return q.use(p)
}

// on reports whether a parameter is there and true, as it is without a value.
func (q *query) on(name string) bool {
	p := q.find(name)
	if p == nil {
		return false
	}
	switch strings.ToLower(q.use(p)) {
	case "", "true", "t", "1", "yes", "on":
		return true
	case "false", "f", "0", "no", "off":
		return false
	default:
		q.refuse("%s must be true or false", name)
		return false
	}
}

// duration reads a number without a unit as seconds, as go-redis does. A negative duration counts as 0.
func (q *query) duration(name string) time.Duration {
	p := q.find(name)
	if p == nil {
		return 0
	}
	text := q.use(p)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		q.refuse("%s must be a duration, such as 3s", name)
	}
	return max(d, 0)
}

func (q *query) unused() (names []string) {
	for _, p := range q.parameters {
		if !p.used {
			names = append(names, p.name)
		}
	}
	return names
}
