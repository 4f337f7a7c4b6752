package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rcoord/rcoord/internal/engine"
	"github.com/rcoord/rcoord/internal/sender"
	"github.com/rcoord/rcoord/internal/store"
	"github.com/rcoord/rcoord/internal/wait"
)

// idTail ends the id of every client, which starts with its number.
const idTail = "-0000-0000-0000-000000000000"

var (
	clientID = regexp.MustCompile(`[0-9a-f]{8}` + idTail + `(:\d+:sim)?`)
	clutter  = regexp.MustCompile(`rcoord:(\{\d+\}:)?| script: [0-9a-f]{40},|-7777-7777-7777-777777777777`)
)

// abridge writes an owner as its client's letter and its number.
func abridge(text string) string {
	return clutter.ReplaceAllString(clientID.ReplaceAllStringFunc(text, func(id string) string {
		n, _ := strconv.ParseInt(id[:8], 16, 32)
		return string(rune('A'+n)) + strings.Trim(id[36:], ":sim")
	}), "")
}

func describe(call *sender.Call) string {
	args := call.Args
	if len(args) > 30 {
		args = append(args[:30:30], "...")
	}
	return call.Script.Name + " " + call.Keys[0] + " " + strings.Join(args, " ")
}

var kindNames = map[*store.Kind]string{store.SetNX: "setnx ", store.Timestamp: "timestamp "}

func describeTerms(o store.Object, t wait.Terms, limit time.Duration) string {
	text := kindNames[o.Kind] + []string{"alone", "in order", "in turns", "together"}[t.Sharing]
	add := func(given bool, format string, value any) {
		if given {
			text += ", " + fmt.Sprintf(format, value)
		}
	}
	add(t.TTL > 0 && t.Renewed, "lease %v", t.TTL)
	add(t.TTL > 0 && !t.Renewed, "fixed %v", t.TTL)
	add(t.MinHold > 0, "min %v", t.MinHold)
	add(t.MaxHold > 0, "max %v", t.MaxHold)
	add(t.Weight > 0, "weight %d", t.Weight)
	of := max(t.Condition.Limit, t.Condition.Round)
	add(of > 0, "of %d", of)
	add(limit != engine.Forever, "wait %v", limit)
	return "(" + text + ")"
}

func errorText(err error) string {
	if err == nil {
		return "ok"
	}
	return err.Error()
}

// recordTranscripts writes the transcripts of n seeds to dir, one file for each. A change that is meant
// to keep the behaviour must leave them as they were.
func recordTranscripts(t *testing.T, dir string, first, n uint64) {
	require.NoError(t, os.MkdirAll(dir, 0o750))
	for seed := first; seed < first+n; seed++ {
		w, broken := trial{seed: seed, recording: true}.run()
		text := strings.Join(w.transcript, "\n") + "\n"
		require.NoError(t, os.WriteFile(filepath.Join(dir, strconv.FormatUint(seed, 10)), []byte(text), 0o600))
		if broken != nil {
			t.Errorf("seed %d: %v", seed, broken)
		}
	}
}
