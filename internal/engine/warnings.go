package engine

import (
	"slices"
	"time"
)

// A message is logged at most warnBurst times in a warnPeriod. What happens to one hold often happens
// to all of them at once.
const (
	warnBurst  = 5
	warnPeriod = 30 * time.Second
)

// maxKeysWithoutTTL bounds the memory for logging each key without a TTL only once.
const maxKeysWithoutTTL = 256

// warningCount counts the lines of one message.
type warningCount struct {
	periodBegan time.Time
	logged      int // in this period
	unlogged    int // since the last line
}

// Warn logs a warning, unless there have been many like it.
func (e *Engine) Warn(message string, args ...any) {
	now := e.lock()
	defer e.unlock(now)
	e.warn(now, message, args...)
}

func (e *Engine) warn(now time.Time, message string, args ...any) {
	count := e.warnings[message]
	if now.Sub(count.periodBegan) > warnPeriod {
		count.periodBegan = now
		count.logged = 0
	}
	if count.logged == warnBurst {
		count.unlogged++
		e.warnings[message] = count
		return
	}
	if count.unlogged > 0 {
		args = append(args, "unlogged", count.unlogged)
	}
	count.logged++
	count.unlogged = 0
	e.warnings[message] = count
	e.callUnlocked(func() { e.config.Log.Warn(message, args...) })
}

// warnOfKeyWithoutTTL logs that a caller waits behind such a key, unless that key was logged lately.
func (e *Engine) warnOfKeyWithoutTTL(now time.Time, key string) {
	if slices.Contains(e.keysWithoutTTL, key) {
		return
	}
	if len(e.keysWithoutTTL) > maxKeysWithoutTTL {
		e.keysWithoutTTL = e.keysWithoutTTL[1:]
	}
	e.keysWithoutTTL = append(e.keysWithoutTTL, key)
	e.warn(now, "rcoord: waiting behind a key that has no TTL; it stays until it is deleted", "key", key)
}
