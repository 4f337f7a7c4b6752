package topology

import (
	"strconv"
	"strings"
)

// InfoFields returns the fields of a reply to INFO, by name.
func InfoFields(info string) map[string]string { return pairs(info, "\r\n", ":") }

// ReplicaFields returns what the fields of INFO say of replica number i.
func ReplicaFields(info map[string]string, i int) map[string]string {
	return pairs(info["slave"+strconv.Itoa(i)], ",", "=")
}

func pairs(text, between, within string) map[string]string {
	fields := map[string]string{}
	for pair := range strings.SplitSeq(text, between) {
		name, value, _ := strings.Cut(pair, within)
		fields[name] = value
	}
	return fields
}
