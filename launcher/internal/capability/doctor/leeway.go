package doctor

// Leeway describes what a job does about hosts that are unfit. The zero value needs every host.
type Leeway struct {
	// Spares names the hosts that the job would not start on.
	Spares map[string]bool
	// Slots has the slots of each host that may get ranks, and Least is how many the job needs.
	Slots map[string]int
	Least int
	// An Elastic job goes on without any host that is unfit. Others replace one that fails
	// the health check and, with Restarts, one that is down.
	Elastic, Restarts bool
	// Linked says that the hosts other than Spares passed a network test of their own.
	Linked bool
}

// avoidable reports whether every error lies with a host that the job would do without.
func (r *Report) avoidable() bool {
	l := r.job.Leeway
	unfit := map[string]bool{}
	onlySpares, replaceable := true, true
	for _, p := range r.problems {
		switch {
		case p.Level != failure:
		case p.Check == "network" && l.Linked:
			replaceable = false // Any spare might be the one that is cut off.
		case p.Check == "network" || len(p.Hosts) == 0:
			return false
		default:
			for _, host := range p.Hosts {
				unfit[host] = true
				onlySpares = onlySpares && l.Spares[host]
				replaced := l.Elastic || p.Check == "health" || p.Check == "login" && (l.Restarts || l.Spares[host])
				replaceable = replaceable && replaced && l.Slots[host] > 0
			}
		}
	}
	left := 0
	for host, slots := range l.Slots {
		if !unfit[host] {
			left += slots
		}
	}
	return onlySpares || replaceable && left >= l.Least
}
