package doctor

import (
	"cmp"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// An exam is one check under way. It fills one section of the table.
type exam struct {
	job      *Job
	name     string
	hosts    []*Host
	cells    map[*Host]*cell
	problems []problem
}

// A cell is what the table shows for one host. Hosts with equal text and level
// share a row, whatever their addresses.
type cell struct {
	text, address string
	level         level
}

type row struct {
	check, text      string
	level            level
	hosts, addresses []string
}

func (r *Report) run(name string, hosts []*Host, examine func(*exam)) {
	e := &exam{job: &r.job, name: name, hosts: hosts, cells: map[*Host]*cell{}}
	for _, h := range hosts {
		e.cells[h] = &cell{}
	}
	examine(e)
	r.problems = append(r.problems, e.problems...)
	r.rows = append(r.rows, e.fold()...)
}

// show sets each host's text. A check that has no text for any host is left out of the table.
func (e *exam) show(text func(*Host) string) {
	for _, h := range e.hosts {
		e.cells[h].text = text(h)
	}
}

// flag records a problem on a host, together with others that have the same.
func (e *exam) flag(h *Host, l level, what, remedy string) {
	e.cells[h].level = max(e.cells[h].level, l)
	at := slices.IndexFunc(e.problems, func(p problem) bool { return p.What == what && p.Remedy == remedy })
	if at < 0 {
		at = len(e.problems)
		e.problems = append(e.problems, problem{Level: l, Check: e.name, What: what, Remedy: remedy})
	}
	e.problems[at].Hosts = append(e.problems[at].Hosts, h.Name)
}

func (e *exam) fail(h *Host, problems []hostinfo.Problem) {
	for _, p := range problems {
		e.flag(h, failure, p.What, p.Remedy)
	}
}

// compare calls odd for each host whose value is not the commonest, with the
// first host that has that one and the names of all that do. A tie goes to the
// earlier host. An empty value is unknown, and is left out.
func compare(hosts []*Host, value func(*Host) string, odd func(h, model *Host, others string)) {
	groups := map[string][]string{}
	for _, h := range hosts {
		if v := value(h); v != "" {
			groups[v] = append(groups[v], h.Name)
		}
	}
	if len(groups) < 2 {
		return
	}
	model := slices.MaxFunc(hosts, func(a, b *Host) int { return cmp.Compare(len(groups[value(a)]), len(groups[value(b)])) })
	others := hostfile.Fold(groups[value(model)])
	for _, h := range hosts {
		if v := value(h); v != "" && v != value(model) {
			odd(h, model, others)
		}
	}
}

// fold makes a row of each set of equal cells, the healthy and the common first.
func (e *exam) fold() []row {
	var rows []row
	index := map[cell]int{}
	for _, h := range e.hosts {
		c := e.cells[h]
		key := cell{text: c.text, level: c.level}
		if _, ok := index[key]; !ok {
			index[key], rows = len(rows), append(rows, row{check: e.name, text: c.text, level: c.level})
		}
		r := &rows[index[key]]
		r.hosts = append(r.hosts, h.Name)
		if c.address != "" && !slices.Contains(r.addresses, c.address) {
			r.addresses = append(r.addresses, c.address)
		}
	}
	if len(rows) == 1 && rows[0].text == "" && rows[0].level == fine {
		return nil
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.level, b.level), cmp.Compare(len(b.hosts), len(a.hosts)))
	})
	for i := range rows {
		rows[i].text = cmp.Or(rows[i].text, "none")
		if i > 0 {
			rows[i].level = max(rows[i].level, differs)
		}
	}
	if len(rows) <= maxPerCheck {
		return rows
	}
	// The commonest row and the gravest rows stay, and the others become one.
	middle := rows[1 : len(rows)-maxPerCheck+2]
	rest := row{check: e.name, text: counted(len(middle), "other result") + ", which --json lists", level: middle[len(middle)-1].level}
	for _, r := range middle {
		rest.hosts = append(rest.hosts, r.hosts...)
	}
	return slices.Replace(rows, 1, 1+len(middle), rest)
}
