package mpidetect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// probeTimeout allows for a cold network file system.
	probeTimeout = 5 * time.Second
	maxBanner    = 64 << 10
)

// ErrNoMpirun means that there was nothing to probe.
var ErrNoMpirun = errors.New("no mpirun or mpiexec on PATH")

// Mpirun is a recognised MPI launcher.
type Mpirun struct {
	Path   string
	Family Family
	// Version is the one in the banner. MVAPICH's is that of its Hydra.
	Version string
}

// String names the launcher for a message: "Open MPI 4.1.4 (/usr/bin/mpirun)".
func (m *Mpirun) String() string {
	return strings.TrimSpace(string(m.Family)+" "+m.Version) + " (" + m.Path + ")"
}

func (m *Mpirun) major() int {
	word, _, _ := strings.Cut(m.Version, ".")
	major, _ := strconv.Atoi(word)
	return major
}

// Detect identifies the given mpirun or, for "", the first mpirun, else
// mpiexec, on PATH. For a broken or unknown one the error shows what it said.
func (s System) Detect(ctx context.Context, mpirun string) (*Mpirun, error) {
	if mpirun == "" {
		mpirun = cmp.Or(s.lookPath("mpirun"), s.lookPath("mpiexec"))
		if mpirun == "" {
			return nil, ErrNoMpirun
		}
	}
	s.Dir = "" // The user named it from the launcher's directory.
	path := s.lookPath(mpirun)
	if path == "" {
		return nil, fmt.Errorf("%s is missing or not executable", mpirun)
	}
	// Another MPI's OPAL_PREFIX hides Open MPI's help files, the banner included.
	s = s.without(s.Leftovers(&Mpirun{Path: path}, nil)...)

	entry := s.cacheEntry(path)
	if m := recognise(path, entry.read()); m != nil {
		return m, nil
	}
	banner, err := s.probe(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("%s --version %w%s", path, err, excerpt(banner))
	}
	m := recognise(path, banner)
	if m == nil {
		return nil, fmt.Errorf("%s is not an MPI that gorun knows%s", path, excerpt(banner))
	}
	entry.write(banner)
	return m, nil
}

func (s System) probe(ctx context.Context, path string) (string, error) {
	timed, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var output cappedBuffer
	cmd := exec.CommandContext(timed, path, "--version")
	// Intel's mpirun is a script that needs its own directory on PATH.
	cmd.Env = s.with("PATH", s.getenv("PATH")+":"+filepath.Dir(path)).Environ
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 200 * time.Millisecond
	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return output.text.String(), nil
	case ctx.Err() == nil && timed.Err() != nil:
		return output.text.String(), fmt.Errorf("did not end within %v", probeTimeout)
	}
	return output.text.String(), fmt.Errorf("failed (%w)", cmp.Or(ctx.Err(), err))
}

// cappedBuffer keeps the first maxBanner bytes written to it.
type cappedBuffer struct{ text bytes.Buffer }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.text.Write(p[:min(len(p), maxBanner-b.text.Len())])
	return len(p), nil
}

func recognise(path, banner string) *Mpirun {
	if banner == "" {
		return nil
	}
	for _, d := range dialects() {
		if match := regexp.MustCompile(d.banner).FindStringSubmatch(banner); match != nil {
			return &Mpirun{Path: path, Family: d.family, Version: match[1]}
		}
	}
	return nil
}

// excerpt quotes the start of what a program printed, on one line.
func excerpt(output string) string {
	output = strings.Join(strings.Fields(output), " ")
	if output == "" {
		return ""
	}
	return fmt.Sprintf("; it printed %.200q", output)
}
