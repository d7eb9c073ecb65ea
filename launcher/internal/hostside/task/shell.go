package task

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/google/shlex"

	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/mpidetect"
)

// RemoteShellVariable makes gorun act as mpirun's remote shell, since Hydra
// takes only a path for one. Its value says how a command pasted from --dry-run
// logs in: the usual command with {} for the host, then for each host that
// differs a semicolon, its name and its command, all as shell words.
const RemoteShellVariable = "GORUN_REMOTE_SHELL"

// RemoteShellSetting returns RemoteShellVariable=value for hosts, given the
// command that logs in to each.
func RemoteShellSetting(hosts []string, logins [][]string) string {
	var usual []string
	value := ""
	for i, host := range hosts {
		login := slices.Clone(logins[i])
		if login[len(login)-1] == host {
			login[len(login)-1] = "{}"
		}
		if i == 0 {
			usual, value = login, transport.Quote(login)
		} else if !slices.Equal(login, usual) {
			value += " ; " + transport.Quote(append([]string{host}, login...))
		}
	}
	return RemoteShellVariable + "=" + value
}

// login finds host's command in a RemoteShellVariable.
func login(setting, host string) ([]string, error) {
	words, err := shlex.Split(setting)
	if err != nil {
		return nil, err
	}
	commands := [][]string{nil}
	for _, word := range words {
		if word == ";" {
			commands = append(commands, nil)
		} else {
			commands[len(commands)-1] = append(commands[len(commands)-1], word)
		}
	}
	argv := commands[0]
	for _, command := range commands[1:] {
		if len(command) > 0 && command[0] == host {
			argv = command[1:]
		}
	}
	if len(argv) == 0 {
		return nil, fmt.Errorf("%s has no command for %s", RemoteShellVariable, host)
	}
	if argv[len(argv)-1] == "{}" {
		argv[len(argv)-1] = host
	}
	return argv, nil
}

// RemoteShell takes ssh's arguments, [-q] [-x] HOST COMMAND..., and returns the
// command's status.
func RemoteShell(args []string) (int, error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		args = args[1:]
	}
	if len(args) < 2 {
		return 0, fmt.Errorf("with %s set, gorun is mpirun's remote shell and needs HOST COMMAND", RemoteShellVariable)
	}
	host, command := args[0], strings.Join(args[1:], " ")
	if id, _ := Job(); id != "" {
		conn, err := net.DialUnix("unix", nil, address(id))
		if err != nil {
			return 0, fmt.Errorf("reaching the job's agent: %w", err)
		}
		return ask(conn, Request{Host: host, Command: mpidetect.DaemonCommand(command)}, nil)
	}
	argv, err := login(os.Getenv(RemoteShellVariable), host)
	if err != nil {
		return 0, err
	}
	return 0, become(append(argv, command), os.Environ())
}
