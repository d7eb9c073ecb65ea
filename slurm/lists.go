package slurm

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// expandNodeList gives the names in the order of "scontrol show hostnames".
func expandNodeList(list string) ([]string, error) {
	// This checks the syntax and the limits, which bound the work below.
	names, err := hostfile.Expand(list)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 || strings.Contains(list, ":") {
		return nil, errors.New("not a list of nodes")
	}
	var ordered []string
	start, inside := 0, false
	for i, c := range list + "," {
		switch {
		case c == '[' || c == ']':
			inside = c == '['
		case c == ',' && !inside:
			ordered, start = appendInSlurmOrder(ordered, list[start:i]), i+1
		}
	}
	return ordered, nil
}

// appendInSlurmOrder expands one valid pattern. Slurm varies the last bracket
// group fastest, then the first, the second and so on (_push_range_list in its
// hostlist.c), so it differs from the usual order from three groups up.
func appendInSlurmOrder(names []string, pattern string) []string {
	if strings.Count(pattern, "[") < 3 {
		more, _ := hostfile.Expand(pattern)
		return append(names, more...)
	}
	open := strings.LastIndex(pattern[:strings.LastIndex(pattern, "[")], "[")
	end := open + strings.Index(pattern[open:], "]") + 1
	numbers, _ := hostfile.Expand(pattern[open:end])
	for _, number := range numbers {
		names = appendInSlurmOrder(names, pattern[:open]+number+pattern[end:])
	}
	return names
}

// parseCounts reads one count a node, written as "1,4(x2)".
func parseCounts(list string) ([]int, error) {
	if list == "" {
		return nil, nil
	}
	var counts []int
	for item := range strings.SplitSeq(list, ",") {
		text, times := item, "1"
		if inner, ok := strings.CutSuffix(item, ")"); ok {
			text, times, _ = strings.Cut(inner, "(x")
		}
		count, countErr := parseCount(text)
		repeat, repeatErr := parseCount(times)
		if countErr != nil || repeatErr != nil || repeat == 0 {
			return nil, fmt.Errorf("%.60q is not a count such as 4 or 4(x2)", item)
		}
		if len(counts)+repeat > hostfile.MaxHosts {
			return nil, fmt.Errorf("more than %d nodes, which is the limit", hostfile.MaxHosts)
		}
		counts = append(counts, slices.Repeat([]int{count}, repeat)...)
	}
	if sum(counts) == 0 {
		return nil, fmt.Errorf("%.60q gives every node 0", list)
	}
	return counts, nil
}

// formatCounts is the inverse of parseCounts.
func formatCounts(counts []int) string {
	var items []string
	for len(counts) > 0 {
		item, n := strconv.Itoa(counts[0]), 1
		for n < len(counts) && counts[n] == counts[0] {
			n++
		}
		if n > 1 {
			item += fmt.Sprintf("(x%d)", n)
		}
		items = append(items, item)
		counts = counts[n:]
	}
	return strings.Join(items, ",")
}

// formatNodeList folds names in order. Slurm 22.05 reads no text after a range,
// so names that end in anything but their number stay as they are.
func formatNodeList(names []string) string {
	hosts := make([]hostfile.Host, len(names))
	for i, name := range names {
		hosts[i].Name = name
	}
	list := strings.ReplaceAll(hostfile.Format(hosts), ":0", "")
	if strings.Count(list+",", "],") != strings.Count(list, "]") {
		return strings.Join(names, ",")
	}
	return list
}

func parseCount(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n > hostfile.MaxRanks {
		return 0, fmt.Errorf("%.60q is not a number from 0 to %d", text, hostfile.MaxRanks)
	}
	return int(n), nil
}
