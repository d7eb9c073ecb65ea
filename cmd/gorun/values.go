package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/shlex"
	"golang.org/x/sys/unix"
	sh "mvdan.cc/sh/v3/syntax"
)

// The functions that return a func(string) error make a flag's setter.

func constant[T any](to *T, value T) func(string) error {
	return parsed(to, func(string) (T, error) { return value, nil })
}

func text(to *string) func(string) error {
	return parsed(to, func(s string) (string, error) { return s, nil })
}

func integer(to *int, least, most int) func(string) error {
	return parsed(to, func(s string) (int, error) { return parseInteger(s, least, most) })
}

func count(to *int, least int) func(string) error { return integer(to, least, math.MaxInt32) }

// parsed keeps the last value of a repeated flag.
func parsed[T any](to *T, parse func(string) (T, error)) func(string) error {
	return func(s string) (err error) {
		*to, err = parse(s)
		return err
	}
}

// list keeps every value of a repeated flag.
func list(to *[]string, parse func(string) ([]string, error)) func(string) error {
	return func(s string) error {
		items, err := parse(s)
		*to = append(*to, items...)
		return err
	}
}

// optional makes the setter of a pointer field, which stays nil unless its flag is given.
func optional[T any](to **T, setter func(*T) func(string) error) func(string) error {
	return func(s string) error {
		*to = new(T)
		return setter(*to)(s)
	}
}

// digits drops the spaces and underscores that Python allows in a number but strconv refuses.
func digits(s string) string { return strings.ReplaceAll(strings.TrimSpace(s), "_", "") }

func parseInteger(s string, least, most int) (int, error) {
	n, err := strconv.Atoi(digits(s))
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, fmt.Errorf("want a whole number, not %q", s)
	case n < least:
		return 0, fmt.Errorf("want %d or more, not %s", least, s)
	case n > most || err != nil:
		return 0, fmt.Errorf("want at most %d, not %s", most, s)
	}
	return n, nil
}

func parseReal(s string) (float64, error) {
	x, err := strconv.ParseFloat(digits(s), 64)
	if err != nil {
		return 0, fmt.Errorf("want a number, not %q", s)
	}
	return x, nil
}

func whole(s string) ([]string, error) { return []string{s}, nil }

func splitCommas(s string) ([]string, error) {
	return strings.Fields(strings.ReplaceAll(s, ",", " ")), nil
}

func splitWords(s string) ([]string, error) {
	words, err := shlex.Split(s)
	if err != nil {
		return nil, errors.New("a quote is not closed, or a backslash comes last")
	}
	return words, nil
}

// notEmpty refuses an empty value, as from an unset shell variable. It serves flags that would do
// harm if they were ignored.
func notEmpty(s string) (string, error) {
	if strings.TrimSpace(s) == "" {
		return "", errors.New("the value is empty")
	}
	return s, nil
}

// isName reports whether a shell would take s for a variable's name.
func isName(s string) bool { return sh.ValidName(s) }

func isAssignment(word string) bool {
	name, _, ok := strings.Cut(word, "=")
	return ok && isName(name)
}

// parseExport checks NAME or NAME=value. Its error leaves the value out.
func parseExport(s string) ([]string, error) {
	if name, _, _ := strings.Cut(s, "="); !isName(name) {
		return nil, fmt.Errorf("%q is not a variable's name", name)
	}
	return []string{s}, nil
}

func parseNames(s string) ([]string, error) {
	if strings.Contains(s, "=") {
		return nil, errors.New("want a variable's name, without a value")
	}
	return parseExport(s)
}

func (r *request) setCooldown(s string) error {
	first, second, _ := strings.Cut(s, valueSeparator)
	least, err := parseDuration(first)
	if err != nil {
		return err
	}
	most, err := parseDuration(second)
	if err != nil {
		return err
	}
	if least < time.Second || most > time.Hour || least > most {
		return fmt.Errorf("want 1 <= MIN <= MAX <= 3600 seconds, not %s and %s", first, second)
	}
	r.elastic.CooldownMin, r.elastic.CooldownMax = least, most
	return nil
}

func (r *request) setWarning(s string) (err error) {
	name, lead, found := strings.Cut(s, "@")
	if !found {
		return fmt.Errorf("want a signal and a time, as in USR1@5m, not %q", s)
	}
	name = strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG")
	signals := []string{"USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "URG", "XCPU"}
	if !slices.Contains(signals, name) {
		return fmt.Errorf("want the signal %s, not %q", alternatives(signals), name)
	}
	r.options.WarnSignal = unix.SignalNum("SIG" + name)
	r.options.WarnBefore, err = parsePositiveDuration(lead)
	return err
}
