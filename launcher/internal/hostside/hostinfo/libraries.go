package hostinfo

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// checkLibraries reports what keeps a compiled program from loading. It asks
// the program's own dynamic loader, as ldd does, which runs none of its code.
func (c command) checkLibraries(ctx context.Context, path string) []Problem {
	machine, loader, ok := readELF(path)
	if !ok {
		return nil
	}
	if own, _, ok := readELF("/bin/sh"); ok && machine != own && machine != elf.EM_386 {
		name := func(m elf.Machine) string { return strings.ToLower(strings.TrimPrefix(m.String(), "EM_")) }
		return []Problem{{What: fmt.Sprintf("%s is built for %s, not for %s", shown(path), name(machine), name(own)), Remedy: "Build it for this host's processor."}}
	}
	if loader != "" && !lookup.IsFile(loader) {
		return []Problem{{What: fmt.Sprintf("%s needs the loader %s, which is missing", shown(path), loader), Remedy: "Build it against this host's C library."}}
	}
	// $ORIGIN is the directory of the file itself, not that of a link to it.
	file, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil
	}
	var out string
	switch name := filepath.Base(loader); {
	case strings.HasPrefix(name, "ld-linux"), strings.HasPrefix(name, "ld64.so"):
		c.env = append(slices.Clone(c.env), "LD_TRACE_LOADED_OBJECTS=1")
		out, _ = c.ask(ctx, nil, loader, file)
	case strings.HasPrefix(name, "ld-musl"):
		out, _ = c.ask(ctx, nil, loader, "--list", file)
	}
	return loaderProblems(shown(path), out)
}

func readELF(path string) (machine elf.Machine, loader string, ok bool) {
	if !isRegular(path) {
		return 0, "", false
	}
	file, err := elf.Open(path)
	if err != nil {
		return 0, "", false
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
			loader = strings.TrimRight(string(name), "\x00")
		}
	}
	return file.Machine, loader, true
}

func loaderProblems(program, out string) []Problem {
	var missing, versions []string
	for line := range strings.Lines(out) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutSuffix(line, " => not found"); ok {
			missing = append(missing, name)
		} else if rest, ok := strings.CutPrefix(line, "Error loading shared library "); ok {
			name, _, _ := strings.Cut(rest, ":")
			missing = append(missing, name)
		} else if _, rest, ok := strings.Cut(line, ": version `"); ok {
			version, _, _ := strings.Cut(rest, "'")
			versions = append(versions, version)
		}
	}
	list := func(names []string) string {
		slices.Sort(names)
		return strings.Join(slices.Compact(names), ", ")
	}
	var problems []Problem
	if len(missing) > 0 {
		problems = append(problems, Problem{What: fmt.Sprintf("%s cannot find %s", program, list(missing)),
			Remedy: "Install what is missing there, or add its directory to LD_LIBRARY_PATH."})
	}
	if len(versions) > 0 {
		problems = append(problems, Problem{What: fmt.Sprintf("%s needs %s, which the libraries there lack", program, list(versions)),
			Remedy: "Build it on the oldest of the hosts, or update their libraries."})
	}
	return problems
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
