package snapshot

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
)

// This file lets a later job do without a host of an earlier one, if the files that the host
// ended with can all be had elsewhere.

// remainsLimit is the most paths that a ledger keeps for one snapshot.
const remainsLimit = 10_000

// Remains lists what the ranks left in a snapshot. The fields are as in a Reply.
type Remains struct {
	Files   []Output `json:"files,omitempty"`
	Altered []Output `json:"altered,omitempty"`
	// Cut says that there was more than this.
	Cut bool `json:"cut,omitempty"`
}

// remainsOf returns nil if the host does not answer.
func remainsOf(ctx context.Context, call Call) *Remains {
	reply, err := call(ctx, Request{List: &List{}})
	if err != nil {
		return nil
	} else if len(reply.Files)+len(reply.Altered) > remainsLimit {
		return &Remains{Cut: true}
	}
	return &Remains{reply.Files, reply.Altered, reply.Unreadable != nil}
}

// fromRemains makes a replica of a host that cannot be reached, from its Remains and those of its
// fetched files that are as it left them. Without Remains, a fetch only shows that it wrote.
func (c *copies) fromRemains(ctx context.Context, from *Ledger, r *replica) {
	var dir string
	for _, host := range r.Hosts {
		if fetched := hostDir(filepath.Join(c.config.FetchDir, from.ID), host.Name); dir == "" || exists(fetched) {
			dir = fetched
		}
	}
	if r.Remains == nil {
		reply, _ := inDirectory(dir)(ctx, Request{List: &List{}}) // There may be no fetch.
		for _, o := range reply.Files {
			if mayBeState(o) && !slices.Contains(r.Seen, o.Path) {
				r.Seen = append(slices.Clip(r.Seen), o.Path)
			}
		}
		return
	} else if r.Remains.Cut {
		return
	}
	listing, fetched := Reply{Altered: r.Remains.Altered}, 0
	for _, o := range r.Remains.Files {
		if o.Gone || !o.Mode.IsRegular() {
			listing.Files = append(listing.Files, o)
		} else if o.isIn(dir) {
			listing.Files, fetched = append(listing.Files, o), fetched+1
		} else if mayBeState(o) {
			r.lacks = append(r.lacks, o)
		}
	}
	if fetched > 0 {
		c.Fleet.Log.Info().Msgf("job %s has no snapshot on %s that can be reached, so gorun looks in %s", from.ID, r.names(), dir)
	}
	r.call = func(ctx context.Context, request Request) (Reply, error) {
		if request.List != nil {
			return listing, nil
		}
		return inDirectory(dir)(ctx, request)
	}
}

// judgeRemains fails if a source is known to have had files that no other has. It returns those
// of which only other hosts' versions are left.
func (r *replica) judgeRemains(found []*replica) (replaced []string, _ error) {
	if r.call == nil && r.Remains != nil {
		return nil, fmt.Errorf("the files of %s cannot be had, and not all of them could be listed at the job's end", r.names())
	}
	lacks, why := r.lacks, "no fetch has them as they were at the job's end"
	if r.call == nil {
		why = "gorun did not see how that host ended, so no fetch can stand for it"
		for _, path := range r.Seen {
			lacks = append(lacks, Output{Entry: Entry{Path: path}, Fresh: true})
		}
	}
	var missing []string
	for _, o := range lacks {
		if !slices.ContainsFunc(found, func(other *replica) bool {
			has := other.outputs[o.Path]
			return has != nil && (!o.Fresh || has.Fresh && !has.Gone)
		}) {
			missing = append(missing, o.Path)
		} else if o.Fresh && r.call != nil {
			replaced = append(replaced, o.Path)
		}
	}
	if missing != nil {
		slices.Sort(missing)
		return nil, fmt.Errorf("the files of %s cannot be had, among them %s; %s", r.names(), some(missing), why)
	}
	return replaced, nil
}
