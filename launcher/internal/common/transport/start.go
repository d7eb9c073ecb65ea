package transport

import (
	"context"
	"errors"
	"slices"
	"strings"
)

const findingAgent = "putting gorun's agent on the host"

// startAgent turns the shell at the far end of s into the agent.
func (l *login) startAgent(ctx context.Context, s *stream, waiting func(string)) (Stream, error) {
	stop := context.AfterFunc(ctx, s.close)
	defer stop()
	fail := func(step string, err error, remedy string) (Stream, error) {
		s.close()
		return nil, &DialError{Route: s.route, Step: step, Err: err, Remedy: remedy}
	}
	sh := &shell{stream: s}
	var path string
	if s.route.Via != ViaRsh {
		path = sh.foundAgent()
	} else if _, err := sh.run("true"); err != nil && ctx.Err() == nil {
		s.close()
		return l.startDetached(ctx, waiting)
	}
	if path == "" {
		var err error
		path = l.config.AgentPath
		if path == "" {
			path, err = l.installer.provide(ctx, sh, waiting)
		}
		if sh.lost != nil || ctx.Err() != nil {
			return fail(findingAgent, s.abandon(ctx, sh.said, sh.lost), remedyLost)
		} else if err != nil {
			return fail(findingAgent, err, remedyAgent)
		}
		sh.send("echo " + stderrBegins + " >&2; " + l.config.execAgent(path) + "\n")
	}
	l.Log.Debug().Msgf("%s: %s, agent %s", l.host.Name, s.route.Via, path)
	if chatter, err := s.readUntil(Greeting); !stop() || err != nil {
		err = s.abandon(ctx, chatter, err)
		if errors.Is(err, errNoAnswer) {
			return fail(startingAgent, err, "a busy host may need a longer --start-timeout")
		}
		return fail(startingAgent, err, remedyAgent)
	}
	return s, nil
}

// Deliver puts the agent on the host where login runs a command line, and
// returns its path there. It is for a scheduler that passes output on line by
// line, and so cannot carry the agent's own stream.
func (d *Dialer) Deliver(ctx context.Context, login, environ []string) (string, error) {
	s, failure := runLogin(ctx, Route{Via: ViaRsh}, "", append(slices.Clone(login), openShell), environ)
	if failure != nil {
		return "", failure
	}
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()
	return d.installer.provide(ctx, &shell{stream: s}, func(string) {})
}

// execAgent returns the command that replaces a shell with the agent at path,
// which may be a name on PATH or start with "~/".
func (c Config) execAgent(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return quotef(`exec "$HOME"/%s %s`, rest, c.role())
	}
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return quotef("exec %s %s", path, c.role())
}
