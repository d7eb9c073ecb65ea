// Package script tests the real gorun binary with no root and no sshd. Each file in
// testdata is one scenario, in the language of
// github.com/rogpeppe/go-internal/testscript. To run one:
//
//	go test ./test/script -run Scripts/NAME -v
//
// A script starts in $WORK, with $HOME and $TMPDIR of its own. Its PATH has gorun,
// torchrun (a link to gorun), the system's programs, and rsh. That stands in for ssh, as
// in "gorun --rsh rsh -H a,b". It runs its command on this machine, in a fresh environment
// with HOME=$WORK/hosts/HOST and TEST_HOST=HOST. It adds each login's host to
// $WORK/logins, and refuses a host for which there is a file $WORK/down/HOST, until
// --start-timeout runs out.
//
// $SOURCE is the root of the repository.
//
// A script fails if it leaves a process behind. These commands are added to testscript's:
//
//	exits STATUS PROGRAM ARG...  runs a program, which must exit with that status
//	start NAME PROGRAM ARG...    starts one, with its output in the files NAME.out and NAME.err
//	signal NAME SIGNAL           sends it a signal, such as TERM
//	finish NAME STATUS           waits for it to exit so; stdout and stderr then match its output
//	await FILE [REGEXP]          waits until the file exists, and matches
//	port VARIABLE                sets the variable to a TCP port that is free
//	tool VARIABLE PATH           sets it to a tool of test/setup, such as torch/bin/python
//	program NAME                 requires a system program, such as python3
//
// For tool and program, a missing one skips the script, or fails it under CI=true.
package script
