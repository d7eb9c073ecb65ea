package snapshot

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// This file decides whether a job can go on without the files of a host that was lost. It can
// if the others' files are a whole state by themselves. So the launcher asks each host now and then
// which files are new. One such question is a glance.

const (
	// glanceLimit is the most paths that a host names at a glance.
	glanceLimit = 1000
	// The hosts rest for glanceEvery between glances, or glanceRest times as long as one took.
	glanceEvery = time.Second
	glanceRest  = 100
)

var (
	logName = lazy.Regexp(`(^|/)(wandb/|(std(out|err)|log)([-_.]?\d+)?(\.txt)?$)|\.(log|out|err)(\.\d+)?$|\.tfevents\.`)
	logDir  = lazy.Regexp(`(^|/)logs?/`)
	// Lightning and others save their checkpoints among their logs.
	checkpointName = lazy.Regexp(`(?i)ckpt|checkpoint|\.(pth?|bin|safetensors|distcp|pkl|pickle|np[yz]|h5|keras|msgpack|tar)$`)
)

// isLog reports whether a path's name says that no program resumes from it.
func isLog(path string) bool {
	return logName().MatchString(path) || logDir().MatchString(path) && !checkpointName().MatchString(path)
}

// mayBeState reports whether a program may resume from an output.
func mayBeState(o Output) bool { return !o.Gone && !o.Mode.IsDir() && !isLog(o.Path) }

// sightings are what the glances of one attempt have shown.
type sightings struct {
	mu sync.Mutex
	// by has each snapshot's latest sighting, by its token.
	by map[string]sighting
}

type sighting struct {
	// round numbers the glance. Since has the round from which each path has been fresh.
	round int
	since map[string]int
}

// watch glances at the replicas until ctx ends.
func (s *sightings) watch(ctx context.Context, replicas []*replica) {
	for round, rest := 1, glanceEvery; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		began := time.Now()
		_ = forAll(replicas, func(r *replica) error {
			reply, err := r.call(ctx, Request{List: &List{Glance: true}})
			if err == nil {
				s.note(r.Token, round, reply.Files)
			}
			return nil // A host that has gone is judged by its earlier answers.
		})
		rest = min(max(glanceEvery, glanceRest*time.Since(began)), 10*time.Minute)
	}
}

func (s *sightings) note(token string, round int, files []Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := sighting{round, map[string]int{}}
	for _, o := range files {
		now.since[o.Path] = round
		if before, seen := s.by[token].since[o.Path]; seen {
			now.since[o.Path] = before
		}
	}
	s.by[token] = now
}

// paths returns the paths in a snapshot's latest sighting.
func (s *sightings) paths(token string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.by[token].since))
}

// judgeLoss says what the ranks start from without a lost replica's files. It fails if that
// may be a part of one checkpoint beside a part of another, or of none.
func (s *sightings) judgeLoss(lost *replica, survivors []*replica) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.by[lost.Token]
	// Newer is what the survivors wrote, and shards what looks like one part of several and was
	// written after the lost host last answered.
	newer := map[string]bool{}
	var shards []string
	for _, r := range survivors {
		for name, o := range r.outputs {
			if !o.Fresh || !mayBeState(*o) {
				continue
			}
			newer[name] = true
			since, seen := s.by[r.Token].since[name]
			if (!seen || since >= last.round) && (lost.Writes || r.writesPart(name, survivors)) {
				shards = append(shards, name)
			}
		}
	}
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(last.since)), func(name string) bool { return newer[name] })
	slices.Sort(shards)
	text := fmt.Sprintf("the files of %s cannot be had", lost.names())
	if len(missing) > 0 {
		text += ", among them " + some(missing)
	}
	switch {
	case len(survivors) == 0:
		return text + "; no other host has a copy, so all ranks start with none of the ranks' files", nil
	case len(newer) == 0:
		return text + "; all ranks start from the files that the last start had, and what was saved since is missing", nil
	case len(missing) == 0 && shards == nil:
		return text + "; all ranks start from what the other hosts' ranks wrote, such as " + slices.Min(slices.Collect(maps.Keys(newer))), nil
	case shards == nil:
		shards = slices.Sorted(maps.Keys(newer))
	}
	return "", fmt.Errorf("%s, and the ranks could start from different states, as the other hosts have newer files: %s", text, some(shards))
}

// writesPart guesses whether other hosts write counterparts of one of the replica's files. They
// do if it is named after its host or rank 0, or if it is not rank 0's and is only here.
func (r *replica) writesPart(name string, all []*replica) bool {
	if r.FirstRank > 0 {
		return r.aloneWrote(name, all)
	}
	for number := range strings.FieldsFuncSeq(name, func(c rune) bool { return !unicode.IsDigit(c) }) {
		if rank, err := strconv.Atoi(number); err == nil && rank == 0 {
			return true
		}
	}
	return regexp.MustCompile(`(^|[^[:alnum:]])` + regexp.QuoteMeta(r.name()) + `($|[^[:alnum:]])`).MatchString(name)
}

// writesOwnFiles reports whether a replica has a fresh file that no other of the sources has written.
func (r *replica) writesOwnFiles(sources []*replica) bool {
	for name, o := range r.outputs {
		if o.Fresh && mayBeState(*o) && r.aloneWrote(name, sources) {
			return true
		}
	}
	return false
}

func (r *replica) aloneWrote(name string, all []*replica) bool {
	return !slices.ContainsFunc(all, func(other *replica) bool { return other != r && other.has(name) != nil && other.has(name).Fresh })
}

// Losses are what a job has said as it went on without a host's files. It is safe for concurrent use.
type Losses struct {
	mu    sync.Mutex
	texts []string
}

// warnOfLoss tells the user, and keeps the text for the report.
func (c *copies) warnOfLoss(text string) {
	c.Fleet.Log.Warn().Msg(text)
	l := c.config.Losses
	l.mu.Lock()
	defer l.mu.Unlock()
	l.texts = append(l.texts, text)
}

// List returns the messages, oldest first.
func (l *Losses) List() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.texts)
}
