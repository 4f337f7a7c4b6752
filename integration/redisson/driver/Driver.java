import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * Lets a Go test make Redisson calls. The arguments are "single" or "cluster", and a host:port.
 *
 * <p>A request is a line of tab-separated fields on stdin: id, thread, verb, arguments. Each named
 * thread runs its requests in order, because Redisson's locks belong to threads. A reply is a line
 * on stdout: id, "ok" or "error", value. Redisson's log goes to stderr. The end of stdin ends it.
 */
public final class Driver {
    private record Worker(ExecutorService thread, Calls calls) {}

    public static void main(String[] args) throws Exception {
        var clients = new Clients(args[0].equals("cluster"), args[1]);
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var out = new PrintStream(System.out, true, UTF_8);
        Map<String, Worker> workers = new HashMap<>();
        for (String line; (line = in.readLine()) != null; ) {
            List<String> fields = List.of(line.split("\t", -1));
            Worker worker = workers.computeIfAbsent(fields.get(1),
                name -> new Worker(Executors.newSingleThreadExecutor(), new Calls(clients)));
            worker.thread.execute(() -> out.print(fields.get(0) + "\t" + answer(worker.calls, fields) + "\n"));
        }
        System.exit(0);
    }

    private static String answer(Calls calls, List<String> fields) {
        try {
            return "ok\t" + calls.call(fields.get(2), fields.subList(3, fields.size()));
        } catch (Exception | LinkageError e) {
            return "error\t" + e.toString().replaceAll("\\R", " ");
        }
    }
}
