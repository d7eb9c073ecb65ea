package tail

import (
	"fmt"
	"slices"
	"strings"
)

// This file finds a rank's error among the lines that it printed before and after it.

// Unmarked returns a line without the "[rank3]: " that PyTorch puts before a traceback's.
func Unmarked(line string) string {
	if mark, rest, ok := strings.Cut(line, "]: "); ok && strings.HasPrefix(mark, "[rank") && !strings.Contains(mark, " ") {
		return rest
	}
	return line
}

// FindError returns the index of the last line that names an uncaught exception, or -1.
// That is the line after a Python traceback's frames, or the what() line of C++. An
// exception that Python ignored while it exited does not count.
func FindError(lines []string) int {
	found := -1
	inFrames, ignored := false, false
	for i, line := range lines {
		line = Unmarked(line)
		switch {
		case strings.HasPrefix(strings.TrimSpace(line), "what():"):
			found, inFrames = i, false
		case strings.HasPrefix(line, "Exception ignored "), strings.HasPrefix(line, "Error in atexit."):
			ignored = true
		case strings.HasPrefix(line, `  File "`):
			// The stacks of faulthandler end in no exception, and have no comma before "in".
			inFrames = inFrames || strings.Contains(line, ", in ")
		case inFrames && !strings.HasPrefix(line, " "):
			if !ignored {
				found = i
			}
			inFrames, ignored = false, false
		}
	}
	return found
}

// nativeFrame reports whether a line belongs to one of PyTorch's C++ stacks. An error
// comes with dozens of these, which say nothing about the user's program.
func nativeFrame(line string) bool {
	line = Unmarked(line)
	return strings.HasPrefix(line, "frame #") || strings.HasPrefix(line, "Exception raised from ") || line == "<omitting python frames>"
}

// excerpt returns tailLines lines at most. They are the last ones, unless an error would
// then be cut short. In that case it leaves out lines between the error and the end.
func excerpt(lines []string) []string {
	const (
		// An error's message may go on for a few lines, and needs the frames before it.
		message, frames = 3, 4
		last            = 4
	)
	lines = slices.DeleteFunc(lines, nativeFrame)
	start := max(0, len(lines)-tailLines)
	at := FindError(lines)
	if at < 0 || max(0, at-frames) >= start {
		return lines[start:]
	}
	resume := len(lines) - last
	if crash := slices.IndexFunc(lines[at:], func(line string) bool { return strings.HasPrefix(line, crashed) }); crash >= 0 {
		// What crashed after the error matters more than the outer frames of its stack.
		lines = lines[:min(len(lines), at+crash+last)]
		resume = at + crash
	}
	end := min(at+message, resume)
	rest := lines[resume:]
	if end < resume {
		rest = slices.Concat([]string{fmt.Sprintf("(%d more lines)", resume-end)}, rest)
	}
	return slices.Concat(lines[max(0, end+len(rest)-tailLines):end], rest)
}
