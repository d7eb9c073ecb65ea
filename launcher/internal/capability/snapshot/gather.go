package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// This file carries a merger out. The files pass through the launcher, since hosts need not
// be able to log in to each other, and each part is read once for all who lack it.

const (
	chunkSize = 256 << 10
	// relayBytes bounds the parts that the launcher holds, and relayCalls their number.
	relayBytes = 16 << 20
	relayCalls = 64
	// hashBytes is about the most that one request has a host read.
	hashBytes = 2 << 30
)

// forAll calls do for all replicas at once, and returns the first error.
func forAll(replicas []*replica, do func(*replica) error) error {
	var group errgroup.Group
	for _, r := range replicas {
		group.Go(func() error { return do(r) })
	}
	return group.Wait()
}

// list fills in a replica's outputs, and returns the directories that could not be read.
func (r *replica) list(ctx context.Context, l List) (unreadable []string, _ error) {
	reply, err := r.call(ctx, Request{List: &l})
	if err != nil {
		return nil, err
	}
	r.outputs, r.ran, r.altered = make(map[string]*Output, len(reply.Files)), reply.Ran, reply.Altered
	for i, o := range reply.Files {
		r.outputs[o.Path] = &reply.Files[i]
	}
	return reply.Unreadable, nil
}

func (r *replica) hash(ctx context.Context, files []*Output) error {
	for len(files) > 0 {
		var paths []string
		for bytes := int64(0); len(paths) < len(files) && bytes < hashBytes; {
			o := files[len(paths)]
			paths, bytes = append(paths, o.Path), bytes+o.Size
		}
		reply, err := r.call(ctx, Request{Hash: paths})
		if err != nil {
			return r.unreadable(err)
		}
		for i, hash := range reply.Hashes[:min(len(paths), len(reply.Hashes))] {
			files[i].Content = hash
		}
		files = files[len(paths):]
	}
	return nil
}

func (r *replica) unreadable(err error) error {
	return fmt.Errorf("%s: --sync cannot read what the ranks wrote there: %w", r.name(), err)
}

// unwritable blames the host, so that a spare may take its place.
func (r *replica) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fleet.Problems{{Host: r.name(), Unreachable: true, What: "--sync cannot copy the other hosts' files there: " + err.Error(),
		Remedy: "no file was lost; make room, or name another place with --sync-dir, and go on with --resume-from"}}
}

// gather gives the targets what the sources' ranks wrote. All have been listed.
func (j *Job) gather(ctx context.Context, sources, targets []*replica) error {
	all := slices.Concat(sources, slices.DeleteFunc(slices.Clone(targets), func(r *replica) bool { return slices.Contains(sources, r) }))
	doubtful := toHash(all)
	if err := forAll(all, func(r *replica) error { return r.hash(ctx, doubtful[r]) }); err != nil {
		return err
	}
	m, batch := merge(sources, targets), rand.Text()
	if m.stranded != nil {
		return fmt.Errorf("--sync starts no rank: one host's ranks wrote %s, while another's put a file or a link in that directory's place\n"+
			"  Ranks do not see each other's files while they run; gorun job fetch brings what each host has", some(m.stranded))
	}
	installs, altered := map[*replica]*Install{}, mergeAlterations(sources)
	for _, t := range targets {
		// What a rank has written at a path outlives what another did to the file that was there.
		alter := slices.DeleteFunc(slices.Clone(altered), func(o Output) bool { return t.has(o.Path) != nil })
		installs[t] = &Install{Batch: batch, Remove: m.remove[t], Alter: alter}
		for _, o := range m.agreed[t] {
			if has := t.has(o.Path); o.Mode.IsDir() || has != nil && (has.Mode != o.Mode || has.Time != o.Time) {
				installs[t].Stamp = append(installs[t].Stamp, o.Entry)
			}
		}
	}
	tell := func(ctx context.Context, request func(*replica) Request) error {
		return forAll(targets, func(t *replica) error {
			reply, err := t.call(ctx, request(t))
			if reply.Replaced != "" {
				j.log.Info().Msgf("%s: what its ranks wrote before it left the job is now in %s", t.name(), reply.Replaced)
			}
			return t.unwritable(err)
		})
	}
	if err := tell(ctx, func(*replica) Request { return Request{Expect: &batch} }); err != nil {
		return err
	}
	if err := j.relay(ctx, m.transfers, installs); err != nil {
		if ctx.Err() == nil {
			_ = tell(ctx, func(*replica) Request { return Request{Expect: new("")} }) // An agent does the same as it exits.
		}
		return err
	}
	if err := tell(ctx, func(t *replica) Request { return Request{Install: installs[t]} }); err != nil {
		return err
	}
	m.noteChecksums()
	// Until every host has its files, the writers' versions must go on counting as the newer.
	if err := tell(ctx, func(t *replica) Request { return Request{Agree: &Agree{m.agreed[t]}} }); err != nil {
		return err
	}
	j.reportMerger(m)
	var removed []string
	for _, o := range altered {
		if o.Gone && !slices.ContainsFunc(sources, func(r *replica) bool { return r.has(o.Path) != nil }) {
			removed = append(removed, o.Path)
		}
	}
	if removed != nil {
		j.log.Info().Msgf("earlier ranks removed %s, so the next start without that, unless you have edited it", some(removed))
	}
	return nil
}

// relay copies the files to their targets, and lists them in the targets' installs.
func (j *Job) relay(ctx context.Context, transfers []*transfer, installs map[*replica]*Install) error {
	j.relayed.Store(0)
	j.toRelay.Store(0)
	for _, t := range transfers {
		j.toRelay.Add(t.Size)
	}
	parts, running := errgroup.WithContext(ctx)
	parts.SetLimit(relayCalls)
	room := semaphore.NewWeighted(relayBytes)
	for _, t := range transfers {
		numbers := map[*replica]int{}
		for _, to := range t.to {
			numbers[to] = len(installs[to].Place)
			installs[to].Place = append(installs[to].Place, *t.Output)
		}
		for offset := int64(0); t.Mode.IsRegular() && (offset == 0 || offset < t.Size); offset += chunkSize {
			part := Read{*t.Output, offset, min(chunkSize, t.Size-offset)}
			weight := min(part.Size*int64(1+len(t.to)), relayBytes)
			if room.Acquire(running, weight) != nil {
				break
			}
			parts.Go(func() error {
				defer room.Release(weight)
				defer j.relayed.Add(part.Size)
				reply, err := t.at.call(running, Request{Read: &part})
				if err != nil {
					return t.at.unreadable(err)
				}
				defer reply.Data.release()
				t.checksum.Add(reply.Data.checksum(part.Offset))
				return forAll(t.to, func(to *replica) error {
					_, err := to.call(running, Request{Write: &Write{installs[to].Batch, numbers[to], part.Offset, reply.Data}})
					return to.unwritable(err)
				})
			})
		}
	}
	if err := parts.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// Gathering describes the progress of gather, for the "waiting for" message.
func (j *Job) Gathering() string {
	if due, done := j.toRelay.Load(), j.relayed.Load(); done < due {
		return fmt.Sprintf("--sync to bring the ranks' files together (%s of %s)", visible.Size(done), visible.Size(due))
	}
	return "--sync to compare the ranks' files"
}

func (j *Job) reportMerger(m *merger) {
	var copied []Entry
	for _, t := range m.transfers {
		if !t.Mode.IsDir() {
			copied = append(copied, t.Entry)
		}
	}
	if copied != nil {
		j.log.Info().Msgf("copied %s of the ranks', such as %s, to the hosts that lacked them", amount(copied), copied[0].Path)
	}
	if differing := slices.DeleteFunc(m.differing, isLog); len(differing) > 0 {
		j.log.Warn().Msgf("the hosts' ranks wrote different versions of %s, and each host keeps its own", some(differing))
	}
}

// some names the first few paths.
func some(paths []string) string {
	if len(paths) > named {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:named], ", "), len(paths)-named)
	}
	return strings.Join(paths, ", ")
}
