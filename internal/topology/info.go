package topology

import (
	"strconv"
	"strings"
)

// InfoFields returns the fields of a reply to INFO, by name.
func InfoFields(info string) map[string]string { return splitPairs(info, "\r\n", ":") }

// ReplicaFields returns what the fields of INFO say of replica number i.
func ReplicaFields(info map[string]string, i int) map[string]string {
	return splitPairs(info["slave"+strconv.Itoa(i)], ",", "=")
}

func splitPairs(text, pairSeparator, valueSeparator string) map[string]string {
	fields := map[string]string{}
	for pair := range strings.SplitSeq(text, pairSeparator) {
		name, value, _ := strings.Cut(pair, valueSeparator)
		fields[name] = value
	}
	return fields
}
