// Package snapshot owns --sync, --fetch and --resume-from: it copies the working directory to
// the hosts, has what the ranks wrote there follow the job, and brings that back.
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
//	STORE/JOB/.gorun/agreed     the ranks' files, as they were when the hosts last had them alike
//	STORE/JOB/.gorun/arriving/  other hosts' files, until all have arrived
//	STORE/JOB/.gorun/python/    what points Python's editable installs at the tree
//	STORE/JOB/.gorun/.ledger.json  the job's Ledger, once it has had ranks here
//
// No two snapshots share a file, so a rank can change only its own job's. A new snapshot
// copies what it can from the host's others, and checks each file as it does. The rest comes
// from the launcher or, if it is large, through one of the job's other hosts (see relay.go).
package snapshot

import "context"

// Request is a call to a Host. One field is set, and Open comes before the others.
type Request struct {
	// OfJob goes with List, Read or Hash, which then need no Open and concern that job's
	// snapshot. Alone, it asks for the Place. It changes nothing, and ignores the Name.
	OfJob *Open `cbor:",omitempty"`
	// Ledgers asks for the host's ledgers, given the user's --sync-dir. It needs no Open.
	Ledgers *string `cbor:",omitempty"`

	Open *Open `cbor:",omitempty"`
	// Survey finds out what the host has, and comes before each Update. If the snapshot is new, and an
	// earlier one has the manifest with the digest BeginIf, it does the work of the Update too.
	// With IfMade, it waits for the Open that has this Token, and does nothing unless that made the snapshot.
	Survey  bool    `cbor:",omitempty"`
	BeginIf string  `cbor:",omitempty"`
	IfMade  string  `cbor:",omitempty"`
	Update  *Update `cbor:",omitempty"`
	Put     *Put    `cbor:",omitempty"`
	// Offer has the host pass on the files of its last Update to one other host, whose Follow
	// has the Reply's Ticket.
	Offer  bool   `cbor:",omitempty"`
	Follow string `cbor:",omitempty"`
	// Finish asks whether the ranks wrote anything.
	Finish bool `cbor:",omitempty"`

	List *List `cbor:",omitempty"`
	Read *Read `cbor:",omitempty"`
	// Hash asks for the hashes of files that were listed.
	Hash []string `cbor:",omitempty"`
	// Expect names the batch of the Writes that follow, and drops any other.
	Expect  *string  `cbor:",omitempty"`
	Write   *Write   `cbor:",omitempty"`
	Install *Install `cbor:",omitempty"`
	Agree   *Agree   `cbor:",omitempty"`
	// SetUp says that what is in a tree that has had no rank comes from the host's set-up.
	SetUp bool `cbor:",omitempty"`
	// Keep has the host store the job's ledger.
	Keep *Ledger `cbor:",omitempty"`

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
	// Origins are the names of the user's directory, and Venv their virtual environment, if any.
	Origins []string
	Venv    string
	// Token, if set, becomes the Place's if the snapshot is new.
	Token string
}

// Update makes the tree match a manifest, which is left out if the host has it. The
// Reply lists the files to Put.
type Update struct{ Manifest []byte }

// Put is the next part of the needed files' contents, which follow each other with
// nothing between them. The last one completes the Update.
type Put struct {
	Offset int64
	Data   []byte
	// Size and Sum, a SHA-256, stand for Data that is to be taken from the host of the last Follow.
	Size int64  `cbor:",omitempty"`
	Sum  []byte `cbor:",omitempty"`
}

// List asks what the ranks wrote.
type List struct {
	// Patterns are those of a fetch, or nil for everything as it is.
	Patterns []string
	// Glance asks only for some of the fresh files from which a program may resume.
	Glance bool
}

// Read asks for part of a file, which must still be as it was listed.
type Read struct {
	File         Output
	Offset, Size int64
}

// Write is part of another host's file. Number is its index in the Install's Place.
type Write struct {
	Batch  string
	Number int
	Offset int64
	Data   Part
}

// Install changes the tree once a batch is whole. Of what it removes, it keeps the fresh
// files beside the tree.
type Install struct {
	Batch         string
	Remove, Place []Output
	// Alter is what ranks have done to the files that every host began with.
	Alter []Output
	// Stamp has the permissions and times to set last.
	Stamp []Entry
}

// Agree lists the outputs that all hosts now have alike.
type Agree struct{ Outputs []Output }

// Reply answers a Request.
type Reply struct {
	Place Place `cbor:",omitempty"`
	// LacksVenv says that the host has no directory at the Open's Venv.
	LacksVenv bool `cbor:",omitempty"`

	// Begun says that a Survey has done the work of the Update, and NotMade that it has done nothing.
	Begun, NotMade bool `cbor:",omitempty"`
	// Has is the digest of the manifest that a Survey has found, if any.
	Has string `cbor:",omitempty"`
	// Need has indexes into the manifest.
	Need []int `cbor:",omitempty"`
	// Ticket is a secret, and answers an Offer. Missed says why a Put must come again with its Data.
	Ticket, Missed string `cbor:",omitempty"`
	// Replaced is where an Update or an Install has moved ranks' files, if it has. Moved are
	// those of an Update, and Held the user's files that it has left out in favour of the ranks'.
	Replaced    string   `cbor:",omitempty"`
	Moved, Held []string `cbor:",omitempty"`

	// Wrote is the path of something that the ranks wrote, if there is any.
	Wrote string `cbor:",omitempty"`
	// Files, the Unreadable directories and whether ranks Ran in the snapshot answer a List. So
	// do the files that the host began with, and that ranks have Altered other than by writing.
	Altered    []Output `cbor:",omitempty"`
	Files      []Output `cbor:",omitempty"`
	Unreadable []string `cbor:",omitempty"`
	Ran        bool     `cbor:",omitempty"`
	Data       Part     `cbor:",omitempty"`
	Hashes     []string `cbor:",omitempty"`
	Ledgers    []Ledger `cbor:",omitempty"`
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
