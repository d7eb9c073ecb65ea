package hostfile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// Fold writes a set of names briefly, for messages: "n[01-31],x". It sorts
// them and drops repeats.
func Fold(names []string) string {
	keys := make(map[string]string, len(names))
	for _, name := range names {
		keys[name] = naturalKey(name)
	}
	sorted := slices.Clone(names)
	slices.SortFunc(sorted, func(a, b string) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), cmp.Compare(a, b)) })
	return strings.Join(foldInOrder(slices.Compact(sorted)), ",")
}

// Format writes the hosts' names and slots, in order, as ParseList reads them:
// "n[01-16]:8,x:2".
func Format(hosts []Host) string {
	var entries []string
	for len(hosts) > 0 {
		slots := hosts[0].Slots
		var names []string
		for ; len(hosts) > 0 && hosts[0].Slots == slots; hosts = hosts[1:] {
			names = append(names, hosts[0].Name)
		}
		for _, pattern := range foldInOrder(names) {
			if strings.Contains(pattern, ":") {
				pattern = "[" + pattern + "]"
			}
			entries = append(entries, pattern+":"+strconv.Itoa(slots))
		}
	}
	return strings.Join(entries, ",")
}

// naturalKey puts its length before each number, so that n9 sorts before n10.
func naturalKey(name string) string {
	var key []byte
	for name != "" {
		rest := strings.TrimLeft(name, digits)
		if n := len(name) - len(rest); n > 0 {
			key = append(append(key, '0', byte(n)), name[:n]...)
		} else {
			key = append(key, name[0])
			rest = name[1:]
		}
		name = rest
	}
	return string(key)
}

// foldInOrder joins neighbours that differ in one number.
func foldInOrder(names []string) []string {
	var patterns []string
	for len(names) > 0 {
		prefix, suffix := surroundings(names)
		var numbers []string
		for _, name := range names {
			rest, hasPrefix := strings.CutPrefix(name, prefix)
			n, hasSuffix := strings.CutSuffix(rest, suffix)
			if !hasPrefix || !hasSuffix || !allDigits(n) || len(n) > maxRangeDigits {
				break
			}
			numbers = append(numbers, n)
		}
		if len(numbers) < 2 || strings.Contains(names[0], ":") {
			patterns = append(patterns, names[0])
			names = names[1:]
			continue
		}
		patterns = append(patterns, prefix+"["+ranges(numbers)+"]"+suffix)
		names = names[len(numbers):]
	}
	return patterns
}

// surroundings returns the text on each side of the number in which the first
// name starts to differ from the second.
func surroundings(names []string) (prefix, suffix string) {
	if len(names) < 2 {
		return "", ""
	}
	a, b, same := names[0], names[1], 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return strings.TrimRight(a[:same], digits), strings.TrimLeft(a[same:], digits)
}

// ranges is the inverse of expandGroup.
func ranges(numbers []string) string {
	var items []string
	for len(numbers) > 0 {
		first, n := numbers[0], 1
		for n < len(numbers) && numbers[n] == padded(decimal(first)+int64(n), len(first)) {
			n++
		}
		if n > 1 {
			first += "-" + numbers[n-1]
		}
		items = append(items, first)
		numbers = numbers[n:]
	}
	return strings.Join(items, ",")
}
