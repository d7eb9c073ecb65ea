//go:build race

package cluster

import (
	"debug/buildinfo"
	"os"
	"strings"
	"testing"
)

func TestGorunIsBuiltWithTheRaceDetectorWhenTheTestsAre(t *testing.T) {
	if os.Getenv("GORUN_TEST_BINARY") != "" {
		t.Skip("GORUN_TEST_BINARY names a gorun that was built elsewhere")
	}
	info, err := buildinfo.ReadFile(Binary(t))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(info.String(), "-race=true") {
		t.Errorf("gorun was built without -race:\n%s", info)
	}
}

func TestARaceInAnyGorunProcessFailsTheTest(t *testing.T) {
	NeedRoot(t)
	err := Script(func(t T) {
		c := New(t, Config{Hosts: []string{"a"}, NoGorun: true})
		// The race detector adds a process's number to the path that GORACE gives.
		c.Head.Sh(`ssh a 'echo DATA RACE >"${GORACE#*log_path=}.1"'`)
	})
	if err == nil || !strings.Contains(err.Error(), "DATA RACE") {
		t.Errorf("want the race reported, but got %v", err)
	}
}
