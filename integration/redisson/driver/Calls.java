import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.redisson.Version;
import org.redisson.api.RBucket;
import org.redisson.api.RCountDownLatch;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RSemaphore;
import org.redisson.api.RTopic;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;

/** One thread's calls. A verb is Type.method, and the first argument is the object's name. */
final class Calls {
    private static final String VOID = "";

    private final Clients clients;
    private final BlockingQueue<String> messages = new LinkedBlockingQueue<>();
    private String profile = "default";

    Calls(Clients clients) {
        this.clients = clients;
    }

    Object call(String verb, List<String> args) throws InterruptedException {
        if (verb.equals("use")) {
            profile = args.get(0);
            clients.get(profile);
            return Version.class.getPackage().getImplementationVersion();
        }
        RedissonClient client = clients.get(profile);
        String[] parts = verb.split("\\.");
        String method = parts[1], name = args.get(0), arg = args.size() > 1 ? args.get(1) : null;
        return switch (parts[0]) {
            case "RLock" -> method.equals("contend")
                ? contend(client.getLock(name), client.getBucket(arg, StringCodec.INSTANCE), Long.parseLong(args.get(2)))
                : lock(client.getLock(name), method, arg);
            case "RFencedLock" -> lock(client.getFencedLock(name), method, arg);
            case "RFairLock" -> lock(client.getFairLock(name), method, arg);
            case "RReadLock" -> lock(client.getReadWriteLock(name).readLock(), method, arg);
            case "RWriteLock" -> lock(client.getReadWriteLock(name).writeLock(), method, arg);
            case "RSemaphore" -> semaphore(client.getSemaphore(name), method, arg);
            case "RCountDownLatch" -> latch(client.getCountDownLatch(name), method, arg);
            case "RTopic" -> topic(client.getTopic(name, StringCodec.INSTANCE), method, arg);
            case "RShardedTopic" -> topic(client.getShardedTopic(name, StringCodec.INSTANCE), method, arg);
            default -> throw unknown(verb);
        };
    }

    private static Object lock(RLock lock, String method, String arg) {
        switch (method) {
            case "lock" -> lock.lock();
            case "lockFor" -> lock.lock(Long.parseLong(arg), MILLISECONDS);
            case "unlock" -> lock.unlock();
            default -> {
                return switch (method) {
                    case "tryLock" -> lock.tryLock();
                    case "forceUnlock" -> lock.forceUnlock();
                    case "isLocked" -> lock.isLocked();
                    case "isHeldByCurrentThread" -> lock.isHeldByCurrentThread();
                    case "remainTimeToLive" -> lock.remainTimeToLive();
                    case "lockAndGetToken" -> ((RFencedLock) lock).lockAndGetToken();
                    case "getToken" -> ((RFencedLock) lock).getToken();
                    default -> throw unknown(method);
                };
            }
        }
        return VOID;
    }

    /** Increments for a time and returns how often: in two steps, so that only the lock keeps the count exact. */
    private static long contend(RLock lock, RBucket<String> counter, long millis) {
        long holds = 0;
        for (long end = System.nanoTime() + MILLISECONDS.toNanos(millis); System.nanoTime() - end < 0; holds++) {
            lock.lock();
            try {
                counter.set(Long.toString(Long.parseLong(counter.get()) + 1));
            } finally {
                lock.unlock();
            }
        }
        return holds;
    }

    private static Object semaphore(RSemaphore semaphore, String method, String arg) throws InterruptedException {
        switch (method) {
            case "acquire" -> semaphore.acquire(Integer.parseInt(arg));
            case "release" -> semaphore.release(Integer.parseInt(arg));
            case "addPermits" -> semaphore.addPermits(Integer.parseInt(arg));
            default -> {
                return switch (method) {
                    case "trySetPermits" -> semaphore.trySetPermits(Integer.parseInt(arg));
                    case "tryAcquire" -> semaphore.tryAcquire(Integer.parseInt(arg));
                    case "availablePermits" -> semaphore.availablePermits();
                    case "drainPermits" -> semaphore.drainPermits();
                    default -> throw unknown(method);
                };
            }
        }
        return VOID;
    }

    private static Object latch(RCountDownLatch latch, String method, String arg) throws InterruptedException {
        switch (method) {
            case "countDown" -> latch.countDown();
            case "await" -> latch.await();
            default -> {
                return switch (method) {
                    case "trySetCount" -> latch.trySetCount(Long.parseLong(arg));
                    case "awaitFor" -> latch.await(Long.parseLong(arg), MILLISECONDS);
                    case "getCount" -> latch.getCount();
                    case "delete" -> latch.delete();
                    default -> throw unknown(method);
                };
            }
        }
        return VOID;
    }

    private Object topic(RTopic topic, String method, String arg) throws InterruptedException {
        return switch (method) {
            case "publish" -> topic.publish(arg);
            case "addListener" -> topic.addListener(String.class, (channel, message) -> messages.add(message));
            case "next" -> messages.take();
            default -> throw unknown(method);
        };
    }

    private static IllegalArgumentException unknown(String what) {
        return new IllegalArgumentException("no such call: " + what);
    }
}
