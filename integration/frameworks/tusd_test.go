package frameworks

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tus/tusd/v2/pkg/filestore"
	"github.com/tus/tusd/v2/pkg/handler"
	"golang.org/x/exp/slog"

	"github.com/rcoord/rcoord/integration/internal/harness"
	"github.com/rcoord/rcoord/rlock"
)

// upload is a file of ten bytes, on its way to servers that share a directory.
type upload struct {
	t       *testing.T
	env     *harness.Env
	dir, id string
	log     harness.Log
	lock    *rlock.Mutex
}

// newUpload also returns a server, which waits for a lock for as long as patience.
func newUpload(t *testing.T, patience time.Duration) (*upload, *httptest.Server) {
	u := &upload{t: t, env: harness.New(t), dir: t.TempDir()}
	server := u.server(patience)
	created := u.send(server, http.MethodPost, nil, "Upload-Length", "10")
	require.Equal(t, http.StatusCreated, created.status, created.body)
	u.id = path.Base(created.header.Get("Location"))
	u.lock = rlock.New(u.env.Client(), u.env.Name("upload:")+u.id)
	return u, server
}

func (u *upload) server(patience time.Duration) *httptest.Server {
	composer := handler.NewStoreComposer()
	filestore.New(u.dir).UseIn(composer)
	composer.UseLocker(uploadLock{c: u.env.Client(), name: u.env.Name("upload:")})
	h, err := handler.NewHandler(handler.Config{
		BasePath: "/", StoreComposer: composer, Logger: slog.New(slog.NewTextHandler(&u.log, nil)), AcquireLockTimeout: patience,
		GracefulRequestCompletionTimeout: time.Second, // A goroutine outlives each request by this much.
	})
	require.NoError(u.t, err)
	server := httptest.NewServer(h)
	u.t.Cleanup(server.Close)
	return server
}

// answer has the error as its body if there was no response.
type answer struct {
	status int
	header http.Header
	body   string
}

func (u *upload) send(to *httptest.Server, method string, body io.Reader, header, value string) answer {
	request := httptest.NewRequestWithContext(u.t.Context(), method, to.URL+"/"+u.id, body)
	request.RequestURI = ""
	request.Header.Set("Tus-Resumable", "1.0.0")
	request.Header.Set(header, value)
	if body != nil {
		request.Header.Set("Content-Type", "application/offset+octet-stream")
	}
	response, err := to.Client().Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{response.StatusCode, response.Header, string(text)}
}

func (u *upload) patch(to *httptest.Server, offset string, body io.Reader) answer {
	return u.send(to, http.MethodPatch, body, "Upload-Offset", offset)
}

func (u *upload) stored() string {
	content, err := os.ReadFile(filepath.Join(u.dir, u.id))
	require.NoError(u.t, err)
	return string(content)
}

// stall sends the first half, and then nothing on a connection that stays open.
func (u *upload) stall(to *httptest.Server) <-chan answer {
	rest, sender := io.Pipe()
	u.t.Cleanup(func() { _ = sender.Close() })
	answered := harness.Go(func() answer { return u.patch(to, "0", io.MultiReader(strings.NewReader("01234"), rest)) })
	harness.Eventually(u.t, "the first half is stored", func() bool { return u.stored() == "01234" })
	return answered
}

func TestStalledUploadStepsAsideForItsResumption(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"same server", "other server"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			u, server := newUpload(t, harness.Patience)
			stalled := u.stall(server)
			if where == "other server" {
				server = u.server(harness.Patience)
			}
			resumed := u.patch(server, "5", strings.NewReader("56789"))
			require.Equal(t, http.StatusNoContent, resumed.status, resumed.body)
			require.Contains(t, harness.Await(t, "the stalled request ends", stalled).body, handler.ErrUploadInterrupted.ErrorCode)
			require.Equal(t, "0123456789", u.stored())

			server.Close() // It waits for its handlers, which unlock after they have answered.
			require.Equal(t, 1, u.log.Count("UploadInterrupted"), "a request that ends by itself is not interrupted")
			require.Zero(t, u.env.Int("EXISTS", u.env.Name("upload:")+u.id))
		})
	}
}

func TestUploadThatLosesItsLockIsInterrupted(t *testing.T) {
	t.Parallel()
	u, server := newUpload(t, harness.Patience)
	stalled := u.stall(server)
	_, err := u.lock.ForceUnlock(t.Context())
	require.NoError(t, err)
	require.Contains(t, harness.AwaitWithin(t, harness.Patience, "the request ends", stalled).body, handler.ErrUploadInterrupted.ErrorCode)
}

func TestUploadBehindAHolderThatStaysTimesOut(t *testing.T) {
	t.Parallel()
	u, server := newUpload(t, 300*time.Millisecond)
	_, hold, err := u.lock.Lock(t.Context())
	require.NoError(t, err)
	require.Contains(t, u.patch(server, "0", strings.NewReader("01234")).body, handler.ErrLockTimeout.ErrorCode)
	require.Empty(t, u.stored())
	require.NoError(t, hold.Unlock(t.Context()))
}
