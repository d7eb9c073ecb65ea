package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// A release sets these through the linker. Other builds use what Go recorded.
var releaseVersion, releaseCommit string

func version() string {
	number, commit := releaseVersion, releaseCommit
	if info, ok := debug.ReadBuildInfo(); ok && number == "" {
		number, commit = versionOf(info)
	}
	return fmt.Sprintf("%s (commit %.12s)", cmp.Or(number, "devel"), cmp.Or(commit, "unknown"))
}

func versionOf(info *debug.BuildInfo) (number, commit string) {
	number = strings.TrimPrefix(strings.Trim(info.Main.Version, "()"), "v")
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			return number, s.Value
		}
	}
	// go install records no revision, but a pseudo-version ends in one.
	if parts := strings.Split(number, "-"); len(parts) >= 3 {
		commit = parts[len(parts)-1]
	}
	return number, commit
}

func versionLine() string {
	return fmt.Sprintf("gorun %s %s/%s\n", version(), runtime.GOOS, runtime.GOARCH)
}
