package plan

import "cmp"

// TaskGorun returns the path by which a scheduler's step first tries to run gorun.
//
// A copy in this machine's cache shows that hosts which share the home have lacked
// gorun's own path. Starting with the copy saves the step that would fail.
func (j *Job) TaskGorun() string {
	if t := j.Transport; t.AgentPath == "" && j.Scheduler != nil && j.Scheduler.Login != nil {
		return cmp.Or(t.CachedCopy(), t.Self)
	}
	return cmp.Or(j.Transport.AgentPath, j.Transport.Self)
}
