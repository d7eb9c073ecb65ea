package hostfile

import (
	"errors"
	"fmt"
	"slices"
)

// Assign places np ranks by filling the hosts in order. An np of zero fills
// every slot. HostIndex counts only the hosts that receive a rank.
func Assign(hosts []Host, np int) ([]Slot, error) {
	total := 0
	for _, host := range hosts {
		total += host.Slots
	}
	if np == 0 {
		np = total
	}
	switch {
	case np < 0 || np > MaxRanks:
		return nil, fmt.Errorf("a job can have from 1 to %d ranks, not %d", MaxRanks, np)
	case np == 0:
		return nil, errors.New("the hosts have 0 slots; give one some, as in a:4")
	case np > total:
		return nil, fmt.Errorf("%s asked for, but the hosts have only %s (%s); lower -np, or add hosts or slots",
			plural(np, "rank"), plural(total, "slot"), abridge(hosts))
	}
	hostOfRank := make([]string, 0, np)
	for _, host := range hosts {
		for range min(host.Slots, np-len(hostOfRank)) {
			hostOfRank = append(hostOfRank, host.Name)
		}
	}
	return Place(hostOfRank), nil
}

// Place describes any placement, given each rank's host. Hosts are ordered by
// their first rank.
func Place(hostOfRank []string) []Slot {
	slots := make([]Slot, len(hostOfRank))
	index := map[string]int{}
	var ranksOnHost [][]int
	for rank, host := range hostOfRank {
		i, seen := index[host]
		if !seen {
			i = len(ranksOnHost)
			index[host] = i
			ranksOnHost = append(ranksOnHost, nil)
		}
		slots[rank] = Slot{Host: host, HostIndex: i, Rank: rank, Size: len(slots), LocalRank: len(ranksOnHost[i])}
		ranksOnHost[i] = append(ranksOnHost[i], rank)
	}
	var crossSize []int // by local rank
	for _, ranks := range ranksOnHost {
		for local, rank := range ranks {
			if local == len(crossSize) {
				crossSize = append(crossSize, 0)
			}
			slots[rank].LocalSize, slots[rank].CrossRank = len(ranks), crossSize[local]
			crossSize[local]++
		}
	}
	for i := range slots {
		slots[i].CrossSize = crossSize[slots[i].LocalRank]
	}
	return slots
}

// Spread returns the hosts with np slots in all, shared as evenly as possible,
// earlier hosts taking the remainder. A host with no slots keeps none.
func Spread(hosts []Host, np int) []Host {
	usable := 0
	for _, host := range hosts {
		usable += min(host.Slots, 1)
	}
	spread := make([]Host, len(hosts))
	for i, host := range hosts {
		if host.Slots > 0 {
			host.Slots = (np + usable - 1) / usable
			np, usable = np-host.Slots, usable-1
		}
		spread[i] = host
	}
	return spread
}

// Oversubscribe returns the hosts with np slots in all, as Open MPI's option of that
// name places ranks: each keeps its slots, and the rest are dealt out in turn. A host
// with no slots keeps none, and none exceeds its MaxSlots, so there may be too few.
func Oversubscribe(hosts []Host, np int) []Host {
	hosts = slices.Clone(hosts)
	var open []*Host
	for i, host := range hosts {
		np -= host.Slots
		open = append(open, &hosts[i])
	}
	for np > 0 && len(open) > 0 {
		open = slices.DeleteFunc(open, func(h *Host) bool { return h.Slots == 0 || h.MaxSlots > 0 && h.Slots >= h.MaxSlots })
		for _, host := range open[:min(np, len(open))] {
			host.Slots++
			np--
		}
	}
	return hosts
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// abridge lists the hosts if that fits in a message, and otherwise counts them.
func abridge(hosts []Host) string {
	if list := Format(hosts); list != "" && len(list) <= 60 {
		return list
	}
	return plural(len(hosts), "host")
}
