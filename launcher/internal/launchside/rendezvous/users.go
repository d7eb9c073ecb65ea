package rendezvous

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// This file decides whether the other end of a handshake may be in one job with this end.

// credentials are what each end shows the other.
type credentials struct {
	// Proof is made from the secret.
	Proof []byte
	// User is the number that the end gives for itself, and Munge is MUNGE's word for that.
	User  int
	Munge string
}

// A handshaker is this end of one handshake.
type handshaker struct {
	secret  secret
	environ []string
	conn    *tls.Conn
	// self and other are byNode and byServer, in either order.
	self, other string
}

func (h handshaker) credentials(ctx context.Context) credentials {
	own := credentials{Proof: h.secret.proof(h.conn, h.self), User: os.Geteuid()}
	if lookup.Value(h.environ, "SLURM_JOB_ID") != "" {
		own.Munge = h.munge(ctx, "munge", hex.EncodeToString(session(h.conn, h.self)))
	}
	return own
}

// judge reports whether the other end holds this end's secret. Without it, that end is objected
// to wherever it can be told from this user. The objection can follow the word "it".
func (h handshaker) judge(ctx context.Context, own, theirs credentials) (proven bool, objection string) {
	const remedy = "; if it is yours, give every host the same " + SecretVariable
	scheduled := slices.ContainsFunc([]string{"SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID", "PE_HOSTFILE"}, func(name string) bool {
		return lookup.Value(h.environ, name) != ""
	})
	switch {
	case h.secret.proves(theirs.Proof, h.conn, h.other):
		return true, ""
	case h.secret.given:
		return false, "lacks the job's " + SecretVariable + "; give every host the same"
	case h.secret.networked:
		return false, "cannot read the secret in the home of the job's user" + remedy
	case h.anotherLocalUser(), scheduled && theirs.User != own.User:
		return false, "is another user's" + remedy
	case own.Munge != "" && !h.vouchedFor(ctx, theirs.Munge):
		return false, "has no MUNGE credential of the job's user" + remedy
	}
	return false, ""
}

// anotherLocalUser asks the kernel, which knows if the other end is on this machine. A socket of
// root's, or any in a Kubernetes pod, may be a proxy's.
func (h handshaker) anotherLocalUser() bool {
	here, ok := h.conn.LocalAddr().(*net.TCPAddr)
	if !ok || lookup.Value(h.environ, "KUBERNETES_SERVICE_HOST") != "" {
		return false
	}
	user, found := procfs.SocketOwner(h.conn.RemoteAddr().(*net.TCPAddr).AddrPort(), here.AddrPort())
	return found && user != 0 && user != os.Geteuid()
}

// vouchedFor reports whether this user made the credential, and for this very connection.
func (h handshaker) vouchedFor(ctx context.Context, credential string) bool {
	report := h.munge(ctx, "unmunge", credential)
	head, payload, _ := strings.Cut(report, "\n\n")
	return payload == hex.EncodeToString(session(h.conn, h.other)) &&
		regexp.MustCompile(`(?m)^UID: .*\(`+strconv.Itoa(os.Geteuid())+`\)$`).MatchString(head)
}

// munge runs one of the programs by which Slurm tells users apart, and returns "" if it fails.
func (h handshaker) munge(ctx context.Context, program, input string) string {
	ctx, cancel := context.WithTimeout(ctx, homeWait)
	defer cancel()
	cmd := exec.CommandContext(ctx, lookup.Program(h.environ, "/", program))
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(output)
}
