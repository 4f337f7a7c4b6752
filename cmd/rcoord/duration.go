package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// duration is a flag that takes days too: 2d, 1d12h.
type duration struct {
	value *time.Duration
	// bareSeconds lets a number go without its unit, as in flock -w.
	bareSeconds bool
}

// durationFlag returns a flag that sets value, and gives that its default.
func durationFlag(value *time.Duration, initial time.Duration) duration {
	*value = initial
	return duration{value: value}
}

func (duration) Type() string { return "duration" }

func (d duration) String() string {
	if *d.value == 0 {
		return "0" // Cobra leaves this text out of the help, unlike "0s".
	}
	return d.value.String()
}

func (d duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil && d.bareSeconds {
		text += "s"
	}
	var err error
	if days, rest, hasDays := strings.Cut(text, "d"); hasDays {
		*d.value, err = parseDays(days, rest)
	} else {
		*d.value, err = time.ParseDuration(text)
	}
	return err
}

// parseDays reads the texts before and after the "d" of a duration.
func parseDays(days, rest string) (time.Duration, error) {
	invalid := errors.New("not a duration such as 2d or 1d12h")
	if strings.Trim(days, "0123456789.") != "" {
		return 0, invalid
	}
	// Package time has no days, so they are read as hours and then multiplied.
	asHours, err := time.ParseDuration(days + "h")
	if err != nil {
		return 0, invalid
	}
	more, err := time.ParseDuration("0s" + rest)
	if err != nil {
		return 0, invalid
	}
	overflows := asHours > (math.MaxInt64-more)/24
	if overflows {
		return 0, invalid
	}
	return 24*asHours + more, nil
}
