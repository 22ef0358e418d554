// Checks checkpoints and proofs with Go's sumdb packages, which share no code with ours.
//
// Each line of input is a JSON claim, and each line of output is "ok" or why not.
package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type claim struct {
	Key      string
	Proof    string // a whole proof file; or else the three below
	Old, New string
	Hashes   []tlog.Hash
}

func open(key, checkpoint string) (tree tlog.Tree, err error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tree, err
	}
	signed, err := note.Open([]byte(checkpoint), note.VerifierList(verifier))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(signed.Text, "\n")
	if len(lines) != 4 || lines[0] != verifier.Name() {
		return tree, errors.New("not a checkpoint of this log")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err == nil {
		tree.Hash, err = tlog.ParseHash(lines[2])
	}
	return tree, err
}

func inclusion(c claim) error {
	head, checkpoint, _ := strings.Cut(c.Proof, "\n\n")
	lines := strings.Split(head, "\n")
	tree, err := open(c.Key, checkpoint)
	if err != nil {
		return err
	}
	// A field that does not parse becomes zero, and so fails the proof.
	event, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra "))
	index, _ := strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64)
	var path tlog.RecordProof
	for _, line := range lines[3:] {
		hash, _ := tlog.ParseHash(line)
		path = append(path, hash)
	}
	return tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash(event))
}

func consistency(c claim) error {
	older, err := open(c.Key, c.Old)
	if err != nil {
		return err
	}
	newer, err := open(c.Key, c.New)
	if err != nil {
		return err
	}
	return tlog.CheckTree(c.Hashes, newer.N, newer.Hash, older.N, older.Hash)
}

func main() {
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var c claim
		if err := input.Decode(&c); err != nil {
			panic(err)
		}
		check := consistency
		if c.Proof != "" {
			check = inclusion
		}
		if err := check(c); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println("ok")
		}
	}
}
