package transport

import (
	"context"
	"errors"
	"io"
	"strings"
)

// TicketVariable holds, after a colon, the ticket of an agent that is to dial back.
const TicketVariable = "GORUN_JOB"

const remedyStdin = `pass stdin on in the remote shell (as "kubectl exec -i" does), or ` + remedyAgent

// startDetached starts the agent through a remote shell that does not pass its
// stdin on, such as the "kubectl exec" script of Kubeflow's MPI operator. The
// agent dials back instead. Nothing secret can be sent to it, as command lines
// are public, so the host makes up the secret and prints it.
func (l *login) startDetached(ctx context.Context, waiting func(string)) (Stream, error) {
	path, failure := l.findDetached(ctx)
	if failure != nil {
		return nil, failure
	}
	listener, place, err := openPort()
	if err != nil {
		return nil, &DialError{Route: Route{Via: ViaRsh}, Step: startingAgent, Err: err}
	}
	defer func() { _ = listener.Close() }()
	s, secret, failure := l.runDetached(ctx, `gorun_secret=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n'); echo "$gorun_secret"`,
		"export "+TicketVariable+`=:"$gorun_secret".`+place+"; "+l.config.execAgent(path))
	if failure != nil {
		return nil, failure
	}
	fail := func(err error) (Stream, error) {
		s.close()
		return nil, &DialError{Route: s.route, Step: "waiting for the agent to connect to the launcher", Err: err, Remedy: remedyStdin}
	}
	if len(secret) != 40 {
		return fail(errors.New("the host could not make a secret: " + lastWords(secret)))
	}
	agents, err := serveAgents(listener, secret, place)
	if err != nil {
		return fail(err)
	}
	defer agents.Close()
	go func() {
		_, _ = io.Copy(io.Discard, s)
		agents.Close() // the agent has gone
	}()
	waiting("its agent has yet to connect to the launcher")
	back, err := agents.Accept(ctx)
	if err != nil {
		return fail(s.abandon(ctx, "", err))
	}
	return detachedStream{back, s}, nil
}

// findDetached returns the path of a gorun that the host already has.
func (l *login) findDetached(ctx context.Context) (string, *DialError) {
	if l.config.AgentPath != "" {
		return l.config.AgentPath, nil
	}
	b, err := l.installer.binary()
	if err != nil {
		return "", &DialError{Route: Route{Via: ViaRsh}, Step: findingAgent, Err: err}
	}
	s, output, failure := l.runDetached(ctx, b.inventoryScript()+quotef("; sha256sum <%s", b.path), "exit")
	if failure != nil {
		return "", failure
	}
	s.close()
	found := parseInventory(output)
	if !found.foreign() && found.mayHaveOwn(b) && strings.Contains(output, b.whole.digest()) {
		return b.path, nil
	}
	path, err := found.installed(errors.New("it has no gorun, and the remote shell passes no stdin to copy one through"))
	if err != nil {
		return "", &DialError{Route: s.route, Step: findingAgent, Err: err, Remedy: remedyStdin}
	}
	return path, nil
}

// runDetached runs script and then last, and returns the output of script.
func (l *login) runDetached(ctx context.Context, script, last string) (*stream, string, *DialError) {
	script = announceShell + "; { " + script + "\n} 2>&1; " + reportStatus + "; " + last
	s, failure := l.remoteShell(ctx, quotef("exec /bin/sh -c %s", script))
	if failure != nil {
		return nil, "", failure
	}
	stop := context.AfterFunc(ctx, s.close)
	sh := &shell{stream: s}
	output, _ := sh.result()
	if !stop() || sh.lost != nil {
		return nil, "", &DialError{Route: s.route, Step: startingAgent, Err: s.abandon(ctx, sh.said, sh.lost), Remedy: remedyStdin}
	}
	return s, output, nil
}

// detachedStream is an agent's own connection, and the remote shell that waits
// for the agent.
type detachedStream struct {
	io.ReadWriteCloser
	shell *stream
}

func (d detachedStream) Route() Route   { return d.shell.route }
func (d detachedStream) Stderr() string { return d.shell.Stderr() }
func (d detachedStream) Close() error {
	return errors.Join(d.ReadWriteCloser.Close(), d.shell.Close())
}
