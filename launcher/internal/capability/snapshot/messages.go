// Package snapshot owns --sync and --fetch: it copies the working directory to the
// hosts, and brings back what the ranks wrote there.
//
// On the launcher, Scan lists the files, and a Job freezes and sends them. On each host
// a Host answers the Job's requests. It keeps a job's files like this:
//
//	STORE/JOB/NAME/             the tree, in which the ranks start
//	STORE/JOB/replaced-N/       ranks' files that a restart had to move out of the way
//	STORE/JOB/.gorun/about      the format's version, the Place's token, and NAME
//	STORE/JOB/.gorun/manifest   the files as they were sent
//	STORE/JOB/.gorun/pending    the manifest of a restart's update, until that is complete
//	STORE/JOB/.gorun/sealed     dated after the first copy, and before any rank
//	STORE/JOB/.gorun/users/     a file for each agent that is using the snapshot
//	STORE/JOB/.gorun/kept       the path of something that a rank wrote, once one is known
//
// No two snapshots share a file, so a rank can change only its own job's. A snapshot
// that nobody uses and no rank wrote to is the only cache: the next job takes its tree
// over with one rename.
package snapshot

import "context"

// Request is a call to a Host. One field is set, and Open comes before the others.
type Request struct {
	Open *Open `cbor:",omitempty"`
	// Survey finds out what the host has, and comes before each Update.
	Survey bool    `cbor:",omitempty"`
	Update *Update `cbor:",omitempty"`
	Put    *Put    `cbor:",omitempty"`
	Finish *Finish `cbor:",omitempty"`
	Read   *Read   `cbor:",omitempty"`
	// Prune removes other jobs' snapshots that are no longer of use.
	Prune bool `cbor:",omitempty"`
}

// Open finds or makes a job's snapshot, which no other job touches from then on until
// the Host is closed. The Reply has the Place.
type Open struct {
	// ID is the job's, and Name that of the tree's directory.
	ID, Name string
	// Under is the user's --sync-dir, if any.
	Under string
}

// Update makes the tree that of a manifest, which is left out if the host has it. The
// Reply lists the files to Put.
type Update struct{ Manifest []byte }

// Put is the next part of the needed files' contents, which follow each other with
// nothing between them. The last one completes the Update.
type Put struct {
	Offset int64
	Data   []byte
}

// Finish asks what the ranks wrote.
type Finish struct{ Fetch []string }

// Read asks for part of a file that Finish listed.
type Read struct {
	Path         string
	Offset, Size int64
}

// Reply answers a Request.
type Reply struct {
	Place Place `cbor:",omitempty"`

	// Has is the digest of the manifest that a Survey has found, if any.
	Has string `cbor:",omitempty"`
	// Need has indexes into the manifest.
	Need []int `cbor:",omitempty"`
	// Replaced is where the Update has moved ranks' files, if it has.
	Replaced string `cbor:",omitempty"`

	// Wrote is the path of something that the ranks wrote, if there is any. Files are
	// those to be fetched.
	Wrote string  `cbor:",omitempty"`
	Files []Entry `cbor:",omitempty"`
	Data  []byte  `cbor:",omitempty"`
}

// Place is a job's snapshot, as one host sees it.
type Place struct {
	// Token is the same on the hosts that share the snapshot.
	Token string
	// Dir is where the ranks start.
	Dir string
}

// Call puts a request to one host's Host. It is safe for concurrent use.
type Call func(context.Context, Request) (Reply, error)
