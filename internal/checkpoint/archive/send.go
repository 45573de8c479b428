package archive

import (
	"context"
	"errors"
	"slices"
	"time"

	"spot-agent/internal/async"
	"spot-agent/internal/checkpoint/chunk"
	"spot-agent/internal/checkpoint/format/index"
	"spot-agent/internal/checkpoint/repo"
	"spot-agent/internal/checkpoint/transfer"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store"
)

// triesWithReuse is how often an upload lets other VMs prune what it builds on. Then it sends everything.
const triesWithReuse = 3

// try is what starts anew when an upload is overtaken.
type try struct {
	repo repo.Repo
	head *repo.Head
	// base is the checkpoint whose index was read, if any, and baseHeader that index's.
	base       Checkpoint
	baseHeader index.Header
	// baseEntries are read when they are first needed.
	baseEntries []index.Entry
	hasReadBase bool
	// objects has, by path, where a base of version 1 has its files.
	objects map[string]objectV1

	stock  *transfer.Stock
	sender *transfer.Sender
	// blocks has those of each version of a file, by its tree.VersionKey.
	blocks map[uint64][]index.Ref
	// lost brings the packs of the stock that the store turns out to lack. isRepair says that there were some.
	lost     chan []string
	isRepair bool
	// mayReuse says that other checkpoints may be searched for blocks, and hasSearched that they were.
	mayReuse, hasSearched bool
	// hasInterim says that the sender's ID cannot be that of a commit, since a later one was.
	hasInterim bool
	// mayMix is that of the commit in hand, or of the last.
	mayMix bool
	// trying ends with the try.
	trying context.Context
	cancel context.CancelFunc
	// deleted has the numbered saves of base that Path has no more.
	deleted highestSaves
}

// Open reads the manifest, and the index of the last commit.
func (u *upload) Open(ctx context.Context, t *tree.Tree) (err error) {
	if err := u.checkFit(t); err != nil || u.try != nil {
		return err
	}
	u.recallState(t)
	next := &try{mayReuse: u.tries < triesWithReuse}
	if next.repo, next.head, err = u.openHead(ctx); err != nil {
		return err
	}
	u.state.catchUp(next.head.Manifest)
	id := next.head.NewID(time.Now())
	u.carried.Begin(id, t, next.head.MayDelete)
	if err := next.reuse(ctx, t, &u.state); err != nil {
		return err
	}
	u.try, u.tries = next, u.tries+1
	u.carried.AddTo(u.stock)
	u.meter.StartOver(0)
	u.sender = &transfer.Sender{Store: u.repo.Store, Upload: id, BlockSize: u.baseHeader.BlockSize, Stock: u.stock, Carried: &u.carried, Meter: &u.meter}
	u.trying, u.cancel = context.WithCancel(u.life)
	u.sender.Start(u.trying)
	u.audit()
	return nil
}

// audit looks, beside the sending, whether the store still has the packs that the stock has gained.
func (u *upload) audit() {
	earlier, lost, from, packs := u.lost, make(chan []string, 1), u.repo.Store, u.stock.TakeUnaudited()
	if len(packs) == 0 {
		return
	}
	auditing, cancel := withShare(u.trying, 4, 5*time.Minute)
	u.lost = lost
	go func() {
		defer cancel()
		found := transfer.FindLost(auditing, from, packs)
		if earlier != nil {
			found = append(found, <-earlier...)
		}
		lost <- found
	}()
}

func (u *upload) endTry() {
	if u.try != nil {
		u.sender.Stop()
		u.cancel()
		u.try = nil
	}
}

func (u *upload) refsOf(e *index.Entry) ([]index.Ref, bool) {
	if e.Stamp == 0 { // it is the base's own
		return e.Blocks, e.Blocks != nil
	}
	refs, found := u.blocks[tree.VersionKey(e)]
	return refs, found
}

func (u *upload) Has(e *index.Entry) (has, arrived bool) {
	if u.try == nil {
		return false, false
	}
	refs, found := u.refsOf(e)
	if !found {
		return e.Size == 0, e.Size == 0
	}
	return u.stock.Holds(refs)
}

func (u *upload) HasPart(part tree.Part) (has, arrived bool) {
	if u.try == nil {
		return false, false
	}
	_, has, arrived = u.stock.Find(part.Hash)
	return has, arrived
}

func (u *upload) Forget(e *index.Entry) {
	if u.try != nil {
		delete(u.blocks, tree.VersionKey(e))
	}
}

func (u *upload) Send(ctx context.Context, files []*tree.Version) error {
	if len(files) == 0 {
		return nil
	}
	unsent := make([]transfer.Unsent, len(files))
	for i, file := range files {
		unsent[i].Version = file
	}
	if err := u.adoptObjects(ctx, unsent); err != nil {
		return err
	}
	if u.mayReuse && !u.hasSearched {
		u.hasSearched = true
		u.addOtherIndexes(ctx, unsent)
	}
	u.audit()
	u.sender.BlockSize = chunk.Average(files[0].Tree.DataSize, u.sender.BlockSize)
	err := u.sender.Send(ctx, unsent)
	for _, file := range unsent {
		if file.Refs != nil {
			u.blocks[tree.VersionKey(file.Entry)] = file.Refs
		}
	}
	return explainSend(err)
}

func explainSend(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return repo.NoStore(err)
	}
	return err
}

func (u *upload) Await(ctx context.Context, files []index.Entry, parts []tree.Part) error {
	for i := range files {
		if refs, _ := u.refsOf(&files[i]); files[i].Kind == index.File {
			if err := u.sender.Await(ctx, refs); err != nil {
				return explainSend(err)
			}
		}
	}
	for _, part := range parts {
		if ref, has, _ := u.stock.Find(part.Hash); has {
			if err := u.sender.Await(ctx, []index.Ref{ref}); err != nil {
				return explainSend(err)
			}
		}
	}
	if u.lost == nil {
		return nil
	}
	lost, isAudited := async.Receive(ctx, u.lost)
	if !isAudited {
		return ctx.Err()
	}
	u.stock.Lose(lost)
	u.lost, u.isRepair = nil, u.isRepair || len(lost) > 0
	return nil
}

// makeIndex gives every file of the tree its blocks.
func (u *upload) makeIndex() *index.Index {
	for i := range u.tree.Entries {
		if e := &u.tree.Entries[i]; e.Kind == index.File {
			e.Blocks, _ = u.refsOf(e)
		}
	}
	header := index.Header{Created: time.Now().UTC(), Source: u.Path, Writer: u.state.Writer, BlockSize: chunk.Average(u.tree.DataSize, u.sender.BlockSize), SavedWith: u.opts.SavedWith}
	// A change time far ahead of the clock would make all later work look old.
	if time.Unix(0, u.tree.LastChange).Before(time.Now().Add(time.Second)) {
		header.LastChange = u.tree.LastChange
	}
	header.Users, header.Groups = u.accounts.namesIn(u.tree.Entries)
	return &index.Index{Header: header, Table: u.stock.Snapshot(), Entries: slices.Clip(u.tree.Entries)}
}
