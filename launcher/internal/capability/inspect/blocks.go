package inspect

import (
	"hash/maphash"
	"path"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/pystack"
)

// This file tells which loop a thread is in, and whether it is on its way out.

// blocks describes the statements around a line, within its function.
type blocks struct {
	// loop is the line of the innermost loop's header, or 0, and while says which kind it is.
	loop  int
	while bool
	// handler says that the line is in an except or finally block.
	handler bool
}

// enclosingBlocks describes the last of these lines of Python, going by their indentation.
func enclosingBlocks(lines []string) (b blocks) {
	depth := -1
	for i, line := range slices.Backward(lines) {
		text := strings.TrimLeft(line, " \t")
		indent := len(line) - len(text)
		if text == "" || strings.ContainsRune("#)]}", rune(text[0])) || depth >= 0 && indent >= depth {
			continue
		}
		depth = indent
		switch {
		case hasAnyPrefix(text, "def ", "async def ", "class "):
			return b
		case hasAnyPrefix(text, "except ", "except:", "except(", "finally:"):
			b.handler = true
		case b.loop == 0 && hasAnyPrefix(text, "for ", "async for ", "while ", "while("):
			b.loop, b.while = i+1, text[0] == 'w'
		}
	}
	return b
}

func usersOwn(f pystack.Frame) bool {
	name, _ := installedName(f.File)
	return name == ""
}

// loop returns Pulse.While and Pulse.For for a thread.
func (l *look) loop(w worker) (while uint64, isFor bool) {
	for i, f := range w.path {
		if !usersOwn(f) {
			return 0, false // A library calls the user's code, perhaps from a loop of its own.
		}
		s, inTime := l.sources.at(procfs.Process(w.pid), f)
		switch {
		case !inTime:
			return 0, false
		case s.loop == 0:
			continue
		case !s.while:
			return 0, true
		}
		var hash maphash.Hash
		hash.SetSeed(placeSeed)
		f.Line = s.loop
		for _, frame := range append([]pystack.Frame{f}, w.path[i+1:]...) {
			maphash.WriteComparable(&hash, frame)
		}
		return hash.Sum64(), false
	}
	return 0, false
}

// handling reports whether a thread is in code that runs after an exception. The standard
// library does ordinary work in such blocks, so its frames do not count.
func (l *look) handling(w worker) bool {
	for _, f := range w.frames {
		if f.Function == "__exit__" {
			return true
		}
		if _, standard := installedName(f.File); standard {
			continue
		}
		if s, inTime := l.sources.at(procfs.Process(w.pid), f); s.handler || !inTime {
			return s.handler
		}
	}
	return false
}

// exiting reports whether a main thread has left its program. The interpreter itself calls
// exit handlers and waits for threads, so those stacks start at no module.
func (w worker) exiting() bool {
	if !w.python() || len(w.frames) >= pystack.MaxFrames {
		return false
	}
	outermost := w.frames[len(w.frames)-1]
	starts := slices.Contains([]string{"<module>", "_run_module_as_main", "_bootstrap"}, outermost.Function) || strings.HasPrefix(outermost.File, "<frozen importlib")
	// A program that embeds Python may call any function.
	return !starts && strings.HasPrefix(path.Base(procfs.Process(w.pid).Link("exe")), "python")
}
