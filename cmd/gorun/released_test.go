package main

import (
	"os"
	"strings"
	"testing"
)

func TestReleasedAbbreviationsKeepTheirMeaning(t *testing.T) {
	data, err := os.ReadFile("testdata/released-flags.txt")
	check(t, err)
	flags := newRequest(nil).table
	// These would spoil --dr, --gp and --un if they were as old as those flags.
	flags = append(flags, section{flags: []*flag{{names: "--drain --gpu-check --until", added: true}}})
	for line := range strings.Lines(string(data)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		name, spelling, shortest := fields[0], fields[1], fields[2]
		for n := len(shortest); n <= len(spelling); n++ {
			if f, _, err := flags.resolve(spelling[:n], nil); err != nil {
				t.Errorf("%s meant %s, but now: %v", spelling[:n], name, err)
			} else if f.name() != name {
				t.Errorf("%s meant %s, but now means %s", spelling[:n], name, f.name())
			}
		}
	}
}
