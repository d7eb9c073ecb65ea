package launcher_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher"
)

// TestMain begins as the main function of any program that runs jobs must.
func TestMain(m *testing.M) {
	if status, ok := launcher.RunHelper(os.Args); ok {
		os.Exit(status)
	}
	m.Run()
}

// This job's rank 1 fails when it gets USR1, which is sent once both ranks are ready.
func ExamplePlan_Start() {
	const script = `trap 'if [ $RANK = 1 ]; then echo out of cheese >&2; exit 7; fi' USR1
		echo ready; while :; do sleep 0.1; done`
	ctx := context.Background()
	plan, err := launcher.NewPlan(ctx, launcher.Options{
		Command: []string{"sh", "-c", script}, NumProc: 2, Backend: launcher.Builtin, Environ: os.Environ(),
	})
	if err != nil {
		log.Fatal(err)
	}

	job := plan.Start(ctx, launcher.Console{Log: zerolog.Nop()})
	ready := 0
	for event := range job.Events() {
		switch event.Kind {
		case launcher.RankPrinted:
			ready++
			if ready == 2 {
				job.Signal(syscall.SIGUSR1)
			}
		case launcher.RankEnded:
			fmt.Println("rank", event.Rank, "ended with status", event.Status)
		}
	}

	result := job.Wait()
	fmt.Println(result.Outcome, result.Status, result.Rank.Rank, result.Rank.Stderr)
	// Output:
	// rank 1 ended with status 7
	// rank 0 ended with status 143
	// rank failed 7 1 [out of cheese]
}
