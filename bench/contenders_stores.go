package main

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"log"

	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"

	"github.com/rcoord/rcoord/bench/internal/servers"
)

func connectZooKeeper(_ context.Context, t *trial) (client, error) {
	conn, _, err := zk.Connect([]string{t.addr}, lease, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	t.onClose(conn.Close)
	acl := zk.WorldACL(zk.PermAll)
	return func(name string) (section, error) {
		if _, err := conn.Create("/"+name, nil, 0, acl); err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return nil, err
		}
		lock := zk.NewLock(conn, "/"+name, acl)
		return func(_ context.Context, inside func() error) error {
			if err := lock.Lock(); err != nil {
				return err
			}
			return errors.Join(inside(), lock.Unlock())
		}, nil
	}, nil
}

func connectEtcd(ctx context.Context, t *trial) (client, error) {
	cli, err := clientv3.New(clientv3.Config{Endpoints: []string{t.addr}, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	t.onClose(func() { _ = cli.Close() })
	return func(name string) (section, error) {
		// A session is the owner: goroutines that shared one would not exclude each other.
		session, err := concurrency.NewSession(cli, concurrency.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		t.onClose(func() { _ = session.Close() })
		m := concurrency.NewMutex(session, "/"+name)
		return func(ctx context.Context, inside func() error) error {
			if err := m.Lock(ctx); err != nil {
				return err
			}
			return errors.Join(inside(), m.Unlock(ctx))
		}, nil
	}, nil
}

func connectPostgres(ctx context.Context, t *trial) (client, error) {
	return func(name string) (section, error) {
		// The connection is the owner.
		conn, err := pgx.Connect(ctx, servers.PostgresURL(t.addr))
		if err != nil {
			return nil, err
		}
		t.onClose(func() { _ = conn.Close(ctx) })
		id := int64(crc32.ChecksumIEEE([]byte(name)))
		return func(ctx context.Context, inside func() error) error {
			// pgx would close the connection on cancellation, and leave its backend waiting.
			ctx = context.WithoutCancel(ctx)
			if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock($1)", id); err != nil {
				return err
			}
			err := inside()
			_, unlockErr := conn.Exec(ctx, "SELECT pg_advisory_unlock($1)", id)
			return errors.Join(err, unlockErr)
		}, nil
	}, nil
}
