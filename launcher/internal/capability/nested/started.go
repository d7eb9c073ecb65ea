package nested

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// separateJobs is the variable by which the user allows any launcher under the ranks.
const separateJobs = "GORUN_SEPARATE_JOBS"

const allowAny = "If separate jobs are meant, give gorun -x " + separateJobs + "=1."

func allowed(env []string) bool {
	value := lookup.Value(env, separateJobs)
	return value != "" && value != "0"
}

// Started judges a running process that is a rank or descends from one. Argv and env are
// the process's, rankEnv is what the rank was started with, and ranks is the job's size.
//
// Why is empty unless the process is a launcher, or a launcher's worker, whose job cannot
// include all the ranks. It is then a message that follows the rank's name, as in "rank 1
// on b " + why. Settled says that the process answers for its descendants, which the
// caller must then leave out: the workers of an allowed launcher look like any others.
func Started(argv, env, rankEnv []string, ranks int) (why string, settled bool) {
	// Whoever runs gorun under gorun has said how large its job is to be.
	if ranks < 2 || allowed(env) || len(argv) > 0 && filepath.Base(argv[0]) == "gorun" {
		return "", true
	}
	switch in := read(argv, env); {
	case in == nil:
		return startedWorker(env, rankEnv, ranks)
	case !in.splits(ranks):
		return "", true
	case in.configured && !in.has(in.nodes):
		return "", false // its workers will show what its file says
	default:
		return fmt.Sprintf("started %s, which runs a separate job and not one of all %d ranks.\n  %s\n  %s",
			in.name, ranks, in.remedy(), in.wayRound()), true
	}
}

// startedWorker recognises a worker of PyTorch's launcher, which a program can call
// without starting a process that has the launcher's name.
func startedWorker(env, rankEnv []string, ranks int) (why string, settled bool) {
	changed := func(name string) bool {
		value := lookup.Value(env, name)
		return value != "" && value != lookup.Value(rankEnv, name)
	}
	if !changed("TORCHELASTIC_RUN_ID") || !changed("RANK") && !changed("WORLD_SIZE") {
		return "", false
	}
	nodes, err := strconv.Atoi(lookup.Value(env, "GROUP_WORLD_SIZE"))
	if err != nil || nodes >= ranks || lookup.Value(env, "PET_STANDALONE") == "1" {
		return "", true
	}
	return fmt.Sprintf("started PyTorch's launcher, which runs a separate job and not one of all %d ranks.\n"+
		"  gorun does the work of that launcher. Have gorun run the workers' program itself.\n"+
		"  %s", ranks, allowAny), true
}
