package harness

import (
	"errors"
	"slices"
	"strconv"

	"github.com/rcoord/rcoord/internal/keys"
)

// migrateBatch is how many keys Finish moves at a time.
const migrateBatch = 100

// Migration is a slot on its way between two primaries of a Cluster.
type Migration struct {
	From, To *Node

	cluster   cluster
	key, slot string
}

// MigrateSlot moves key's slot to another primary, and returns once every node knows.
func (d *Deployment) MigrateSlot(key string) error {
	m, err := d.BeginMigration(key)
	if err != nil {
		return err
	}
	return m.Finish()
}

// BeginMigration marks key's slot as migrating to the next primary, and moves no key yet.
func (d *Deployment) BeginMigration(key string) (*Migration, error) {
	if d.Topology != Cluster {
		return nil, errors.New("harness: only a Cluster has slots")
	}
	from, err := d.victim(key)
	if err != nil {
		return nil, err
	}
	primaries, err := d.Primaries()
	if err != nil {
		return nil, err
	}
	return d.begin(key, from, primaries[(slices.Index(primaries, from)+1)%len(primaries)])
}

// BeginMigrationTo is BeginMigration to a chosen primary.
func (d *Deployment) BeginMigrationTo(key string, to *Node) (*Migration, error) {
	from, err := d.victim(key)
	if err != nil {
		return nil, err
	}
	return d.begin(key, from, to)
}

func (d *Deployment) begin(key string, from, to *Node) (*Migration, error) {
	m := &Migration{From: from, To: to, cluster: cluster{d}, key: key, slot: strconv.Itoa(int(keys.Slot(key)))}
	if err := to.Run("CLUSTER", "SETSLOT", m.slot, "IMPORTING", from.id); err != nil {
		return nil, err
	}
	return m, from.Run("CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.id)
}

// Move moves the given keys. One that does not exist is passed over.
func (m *Migration) Move(keys ...string) error {
	host, port := m.To.hostPort()
	timeout := strconv.FormatInt(Promptly.Milliseconds(), 10)
	return m.From.Run(append([]string{"MIGRATE", host, port, "", "0", timeout, "KEYS"}, keys...)...)
}

// MoveSome moves up to n keys of the slot, and returns how many it found.
func (m *Migration) MoveSome(n int) (int, error) {
	found, err := m.From.Strings("CLUSTER", "GETKEYSINSLOT", m.slot, strconv.Itoa(n))
	if len(found) == 0 {
		return 0, err
	}
	return len(found), m.Move(found...)
}

// Finish moves the remaining keys, hands the slot over, and returns once every node knows.
func (m *Migration) Finish() error {
	for found := 1; found > 0; {
		var err error
		if found, err = m.MoveSome(migrateBatch); err != nil {
			return err
		}
	}
	// The new owner first, so that the slot is never without one.
	if err := runOn([]*Node{m.To, m.From}, "CLUSTER", "SETSLOT", m.slot, "NODE", m.To.id); err != nil {
		return err
	}
	return m.cluster.hurry(m.cluster.left(m.key, m.From))
}
