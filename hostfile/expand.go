package hostfile

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// maxRangeDigits keeps a range's numbers inside an int64.
const maxRangeDigits = 18

var errTooManyHosts = fmt.Errorf("more than %d hosts, which is the limit", MaxHosts)

// Expand returns the names in a list such as "solo,r7-[09-10],g[002,005]", in
// order and with repeats kept. It is Slurm's node-list syntax, and also takes
// IPv6 addresses.
func Expand(list string) ([]string, error) {
	var names []string
	for _, pattern := range splitList(list) {
		more, err := expandPattern(pattern)
		if err == nil && len(names)+len(more) > MaxHosts {
			err = errTooManyHosts
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", quote(pattern), err)
		}
		names = append(names, more...)
	}
	return names, nil
}

// splitList cuts at the commas outside brackets, and allows a trailing one.
func splitList(list string) []string {
	var items []string
	start, inside := 0, false
	for i := range len(list) {
		switch c := list[i]; {
		case c == '[' || c == ']':
			inside = c == '['
		case c == ',' && !inside:
			items = append(items, strings.TrimSpace(list[start:i]))
			start = i + 1
		}
	}
	if last := strings.TrimSpace(list[start:]); last != "" {
		items = append(items, last)
	}
	return items
}

// expandPattern expands one name, whose last bracket group varies fastest.
func expandPattern(pattern string) ([]string, error) {
	if address, ok := ipAddress(pattern); ok {
		return []string{address}, nil
	}
	switch {
	case pattern == "":
		return nil, errors.New("a host name is missing")
	case pattern[0] == '-' || pattern[0] == '.':
		return nil, fmt.Errorf("a host name cannot start with %q", pattern[0])
	}
	names := []string{""}
	for pattern != "" {
		var parts []string
		var err error
		parts, pattern, err = nextParts(pattern)
		if err != nil {
			return nil, err
		}
		if len(parts) > MaxHosts/len(names) {
			return nil, errTooManyHosts
		}
		longer := make([]string, 0, len(names)*len(parts))
		for _, name := range names {
			for _, part := range parts {
				if len(name)+len(part) > maxNameBytes {
					return nil, fmt.Errorf("a host name cannot be longer than %d characters", maxNameBytes)
				}
				longer = append(longer, name+part)
			}
		}
		names = longer
	}
	return names, nil
}

// nextParts takes a bracket group or a stretch of plain text off a pattern,
// and returns the texts that it stands for.
func nextParts(pattern string) (parts []string, rest string, err error) {
	if inner, ok := strings.CutPrefix(pattern, "["); ok {
		group, rest, closed := strings.Cut(inner, "]")
		if !closed {
			return nil, "", errors.New("a [ is not closed")
		}
		parts, err = expandGroup(group)
		return parts, rest, err
	}
	text, _, _ := strings.Cut(pattern, "[")
	return []string{text}, pattern[len(text):], checkCharacters("a host name", text, "._-")
}

// expandGroup expands "1,08-10". The first number of a range sets the padding.
func expandGroup(group string) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(group, ",") {
		item = strings.TrimSpace(item)
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		if !allDigits(first) || !allDigits(last) {
			return nil, fmt.Errorf("%s is not a number or a range such as 01-16", quote(item))
		}
		if max(len(first), len(last)) > maxRangeDigits {
			return nil, fmt.Errorf("a number in a range cannot have more than %d digits", maxRangeDigits)
		}
		low, high := decimal(first), decimal(last)
		switch {
		case low > high:
			return nil, fmt.Errorf("the range %s runs backwards", item)
		case padded(high, len(first)) != last:
			return nil, fmt.Errorf("the two ends of %s are padded differently", item)
		case high-low >= int64(MaxHosts-len(numbers)):
			return nil, errTooManyHosts
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, padded(n, len(first)))
		}
	}
	return numbers, nil
}

// decimal converts at most maxRangeDigits digits, which cannot fail.
func decimal(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func padded(n int64, width int) string { return fmt.Sprintf("%0*d", width, n) }

// ipAddress recognises an address, with or without brackets.
func ipAddress(text string) (string, bool) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	address, err := netip.ParseAddr(text)
	return text, err == nil && len(text) <= maxNameBytes && checkCharacters("a zone", address.Zone(), "._-") == nil
}

// checkCharacters admits only what no shell, ssh or mpirun gives a meaning to.
func checkCharacters(what, text, punctuation string) error {
	for _, c := range text {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !plain && !strings.ContainsRune(punctuation, c) {
			return fmt.Errorf("%s cannot contain %+q", what, c)
		}
	}
	return nil
}
