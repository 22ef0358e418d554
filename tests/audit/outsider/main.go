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

// follow checks each hand-over against its old key, and returns the key that signs now and
// the size from which it does. The trusted key must be one of the chain.
func follow(trusted string, handovers []string) (key string, from int64, err error) {
	key = trusted
	met := len(handovers) == 0
	for i, line := range handovers {
		fields := strings.Split(line, " ")
		if len(fields) != 6 || fields[0] != "handover" || (i > 0 && fields[3] != key) {
			return "", 0, errors.New("not a chain of hand-overs")
		}
		old, err := note.NewVerifier(fields[3])
		if err != nil {
			return "", 0, err
		}
		signature, _ := base64.StdEncoding.DecodeString(fields[5])
		if !old.Verify([]byte(strings.Join(fields[:5], " ")+"\n"), signature) {
			return "", 0, errors.New("the old key did not sign the hand-over")
		}
		size, err := strconv.ParseInt(fields[1], 10, 64)
		if err != nil || size < from || !strings.HasPrefix(fields[4], old.Name()+"+") {
			return "", 0, errors.New("the hand-over does not continue the log")
		}
		key, from = fields[4], size
		met = met || trusted == fields[3] || trusted == key
	}
	if !met {
		return "", 0, errors.New("the hand-overs are not those of this key")
	}
	return key, from, nil
}

func open(trusted, checkpoint string) (tree tlog.Tree, handovers []string, err error) {
	text, _, _ := strings.Cut(checkpoint, "\n\n")
	lines := strings.Split(text, "\n")
	if len(lines) < 3 {
		return tree, nil, errors.New("not a checkpoint")
	}
	key, from, err := follow(trusted, lines[3:])
	if err != nil {
		return tree, nil, err
	}
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tree, nil, err
	}
	signed, err := note.Open([]byte(checkpoint), note.VerifierList(verifier))
	if err != nil {
		return tree, nil, err
	}
	if signed.Text != text+"\n" || lines[0] != verifier.Name() {
		return tree, nil, errors.New("not a checkpoint of this log")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil || tree.N < from {
		return tree, nil, errors.New("not a size that this key can sign")
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, lines[3:], err
}

func inclusion(c claim) error {
	head, checkpoint, _ := strings.Cut(c.Proof, "\n\n")
	lines := strings.Split(head, "\n")
	tree, _, err := open(c.Key, checkpoint)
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
	older, before, err := open(c.Key, c.Old)
	if err != nil {
		return err
	}
	newer, after, err := open(c.Key, c.New)
	if err != nil {
		return err
	}
	for i, handover := range before {
		if i >= len(after) || after[i] != handover {
			return errors.New("the newer checkpoint lacks a hand-over")
		}
	}
	if len(after) > len(before) {
		retired, _ := strconv.ParseInt(strings.Split(after[len(before)], " ")[1], 10, 64)
		if older.N > retired {
			return errors.New("the older checkpoint's key signed past its hand-over")
		}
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
