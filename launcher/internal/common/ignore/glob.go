package ignore

import "strings"

// Both matchers go back only to the last star, so no pattern takes exponential time.

func matchNames(patterns, names []string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(names) {
		switch {
		case p < len(patterns) && patterns[p] == anyDepth:
			star, resume = p, n
			p++
		case p < len(patterns) && matchName(patterns[p], names[n]):
			p, n = p+1, n+1
		case star >= 0:
			resume++
			p, n = star+1, resume
		default:
			return false
		}
	}
	return p == len(patterns)
}

// matchName compares bytes, as git does. Package path's Match differs: it has neither
// "[!a]" nor "[[:digit:]]".
func matchName(pattern, name string) bool {
	p, n, star, resume := 0, 0, -1, 0
	for n < len(name) {
		if p < len(pattern) && pattern[p] == '*' {
			star, resume = p, n
			p++
		} else if length := matchByte(pattern[p:], name[n]); length > 0 {
			p, n = p+length, n+1
		} else if star >= 0 {
			resume++
			p, n = star+1, resume
		} else {
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// matchByte returns the length of the pattern's first item if that matches c, or 0.
func matchByte(pattern string, c byte) int {
	switch {
	case pattern == "":
	case pattern[0] == '[':
		return matchSet(pattern, c)
	case pattern[0] == '\\':
		if len(pattern) > 1 && pattern[1] == c {
			return 2
		}
	case pattern[0] == '?' || pattern[0] == c:
		return 1
	}
	return 0
}

// classes lists each class as pairs of its ranges' first and last bytes.
var classes = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// matchSet is matchByte for a set in brackets. One that is malformed matches nothing.
func matchSet(pattern string, c byte) int {
	rest := pattern[1:]
	negated := strings.HasPrefix(rest, "!") || strings.HasPrefix(rest, "^")
	if negated {
		rest = rest[1:]
	}
	next := func() (b byte) {
		if rest[0] == '\\' && len(rest) > 1 {
			rest = rest[1:]
		}
		b, rest = rest[0], rest[1:]
		return b
	}
	found := false
	for first := true; rest != ""; first = false {
		if rest[0] == ']' && !first {
			if found == negated {
				return 0
			}
			return len(pattern) - len(rest) + 1
		}
		if item, after, closed := strings.Cut(rest, "]"); closed && len(item) > 2 && item[:2] == "[:" && item[len(item)-1] == ':' {
			ranges := classes[item[2:len(item)-1]]
			if ranges == "" {
				return 0
			}
			for i := 0; i < len(ranges); i += 2 {
				found = found || ranges[i] <= c && c <= ranges[i+1]
			}
			rest = after
			continue
		}
		low := next()
		found = found || c == low
		if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			rest = rest[1:]
			high := next()
			found = found || low <= c && c <= high
		}
	}
	return 0
}
