// Checks a checkpoint, an inclusion proof and a consistency proof with the code of Go's checksum database.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type claim struct {
	Key, Note, OldNote string
	Entry              []byte
	Index              int64
	Proof              []tlog.Hash
}

func open(key, text string) (int64, tlog.Hash, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return 0, tlog.Hash{}, err
	}
	opened, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return 0, tlog.Hash{}, err
	}
	lines := strings.Split(opened.Text, "\n")
	size, err := strconv.ParseInt(lines[1], 10, 64)
	if err != nil {
		return 0, tlog.Hash{}, err
	}
	root, err := tlog.ParseHash(lines[2])
	return size, root, err
}

func check(c claim) error {
	size, root, err := open(c.Key, c.Note)
	if err != nil {
		return err
	}
	if c.OldNote == "" {
		return tlog.CheckRecord(c.Proof, size, root, c.Index, tlog.RecordHash(c.Entry))
	}
	oldSize, oldRoot, err := open(c.Key, c.OldNote)
	if err != nil {
		return err
	}
	return tlog.CheckTree(c.Proof, size, root, oldSize, oldRoot)
}

func main() {
	var claims []claim
	if err := json.NewDecoder(os.Stdin).Decode(&claims); err != nil {
		panic(err)
	}
	for _, c := range claims {
		fmt.Println(check(c) == nil)
	}
}
