package hostfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile reads a hostfile in the format of Horovod, Open MPI, DeepSpeed or
// Hydra, or with one name per slot as PBS and LSF write it.
func ReadFile(path string) ([]Host, error) {
	return readFile(path, func(hosts *hostSet, line string) error { return addLine(hosts, line, 1) })
}

// ReadGridEngineFile reads a PE_HOSTFILE, whose lines are "host slots queue binding".
func ReadGridEngineFile(path string) ([]Host, error) {
	return readFile(path, func(hosts *hostSet, line string) error {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			return errors.New("expected a host, then its slots")
		}
		slots, err := number("slots", fields[1], 0, MaxRanks)
		if err != nil {
			return err
		}
		return hosts.add(entry{Name: fields[0], Slots: slots}, 0)
	})
}

// Parse reads a hostfile's text, which may list no hosts. Hosts that state no
// slots get defaultSlots. Errors name the text as source.
func Parse(source string, r io.Reader, defaultSlots int) ([]Host, error) {
	return parse(source, r, func(hosts *hostSet, line string) error { return addLine(hosts, line, defaultSlots) })
}

// A lineFormat adds the hosts of one line, which has no comment and is not blank.
type lineFormat func(hosts *hostSet, line string) error

func readFile(path string, format lineFormat) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hostfile: %w", err)
	}
	defer func() { _ = file.Close() }()
	hosts, err := parse(path, file, format)
	if err == nil && len(hosts) == 0 {
		err = fmt.Errorf("%s lists no hosts; write a line such as \"a slots=4\" for each", path)
	}
	return hosts, err
}

func parse(source string, r io.Reader, format lineFormat) ([]Host, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read the hosts in %s: %w", source, err)
	case len(data) > maxFileBytes:
		return nil, fmt.Errorf("%s is larger than %d MiB, which is the limit", source, maxFileBytes>>20)
	}
	var hosts hostSet
	var found problems
	lineNumber := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))) {
		lineNumber++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		if len(line) > maxLineBytes {
			err = fmt.Errorf("the line is longer than %d MiB, which is the limit", maxLineBytes>>20)
		} else {
			err = format(&hosts, line)
		}
		// A line with several faults reports each.
		for _, err := range unjoin(err) {
			if !found.full() {
				found.add(fmt.Errorf("%s:%d: %s: %w", source, lineNumber, quote(line), err))
			}
		}
		if found.full() || hosts.full {
			break
		}
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	return hosts.list, nil
}

func unjoin(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	if err != nil {
		return []error{err}
	}
	return nil
}
