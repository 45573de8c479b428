package manifest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/format/index"
)

func checkLists(checkpoints, retired int) error {
	if checkpoints > MaxCheckpoints || retired > maxRetired {
		return fmt.Errorf("it lists more than %d checkpoints, or %d uploads", MaxCheckpoints, maxRetired)
	}
	return nil
}

func areStorable(times ...time.Time) bool {
	return !slices.ContainsFunc(times, func(t time.Time) bool { return !format.IsStorable(t) })
}

func (m *Manifest) check() error {
	if err := checkLists(len(m.Checkpoints), len(m.Retired)); err != nil {
		return err
	}
	switch {
	case m.Revision < 1 || m.Revision > maxCount || m.Lines < 0 || m.Lines > maxCount:
		return errors.New("an impossible count")
	case m.Holder.Revision > m.Revision: // no restore could take over from it
		return errors.New("its holder saw a revision that is yet to come")
	case !areStorable(m.Began, m.AbandonedBefore, m.Holder.Began, m.Holder.At):
		return errors.New("an impossible time")
	}
	seen := map[string]bool{}
	for _, c := range m.Checkpoints {
		switch {
		case !format.IsID(c.ID) || !format.IsID(c.Index.ID) || c.Parent != "" && !format.IsID(c.Parent):
			return fmt.Errorf("checkpoint %.40q has no valid ID, index or parent", c.ID)
		case seen[c.ID]:
			return fmt.Errorf("checkpoint %s is listed twice", c.ID)
		case c.Line < 1 || c.Line > m.Lines || c.Index.Size < 0 || c.Index.Size > index.MaxSize:
			return fmt.Errorf("checkpoint %s has an impossible line or index size", c.ID)
		case c.Files < 0 || c.Bytes < 0 || c.NewBytes < 0 || !areStorable(c.Created, c.Expires):
			return fmt.Errorf("checkpoint %s has an impossible size or time", c.ID)
		case len(c.Instance)+len(c.Writer)+len(c.Reason) > maxLabel:
			return fmt.Errorf("checkpoint %s has labels of more than %d bytes", c.ID, maxLabel)
		}
		seen[c.ID] = true
	}
	if i := slices.IndexFunc(m.Retired, func(id string) bool { return !format.IsID(id) }); i >= 0 {
		return fmt.Errorf("%.40q is not an upload's ID", m.Retired[i])
	}
	return nil
}
