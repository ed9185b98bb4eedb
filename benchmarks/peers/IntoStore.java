// Kafka Streams reading a topic with Apache Avro into an in-memory store: the last row of each key, or them all.
// Each message is decoded once, and its own bytes are stored. There is no changelog and no record cache, and the
// clock starts at the first message. The topic is read twice and the second pass counts, when the JVM has compiled it.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

public class IntoStore implements Processor<Bytes, byte[], Void, Void> {
    static final OperatingSystemMXBean SYSTEM = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    static volatile CompletableFuture<String> result;
    static JsonNode job;

    final Schema schema = new Schema.Parser().parse(job.get("schema").toString());
    final GenericDatumReader<GenericRecord> reader =
            new GenericDatumReader<>(schema, schema, new GenericData().setFastReaderEnabled(true));
    final boolean isHistory = job.get("contract").asText().equals("history");
    final int time = schema.getField(job.get("time").asText()).pos();
    final long records = job.get("records").asLong();
    KeyValueStore<Bytes, byte[]> store;
    BinaryDecoder decoder;
    GenericRecord row;
    long seen, cpu, wall;

    public void init(ProcessorContext<Void, Void> context) {
        store = context.getStateStore("rows");
    }

    public void process(Record<Bytes, byte[]> record) {
        if (seen++ == 0) {
            cpu = SYSTEM.getProcessCpuTime();
            wall = System.nanoTime();
        }
        long at = (Long) decode(record.value()).get(time);
        Bytes key = record.key();
        if (isHistory) {
            key = Bytes.wrap(ByteBuffer.allocate(key.get().length + 16).put(key.get()).putLong(at).putLong(seen).array());
        }
        store.put(key, record.value());
        if (seen == records) {
            double cpuSeconds = (SYSTEM.getProcessCpuTime() - cpu) / 1e9, wallSeconds = (System.nanoTime() - wall) / 1e9;
            long count = 0, sum = 0;
            try (var all = store.all()) {
                for (; all.hasNext(); count++) {
                    sum += ((Number) decode(all.next().value).get(job.get("summed").asText())).longValue();
                }
            }
            result.complete("[" + cpuSeconds + ", " + wallSeconds + ", [" + count + ", " + sum + "]]");
        }
    }

    GenericRecord decode(byte[] framed) {
        decoder = DecoderFactory.get().binaryDecoder(framed, 5, framed.length - 5, decoder);
        try {
            return row = reader.read(row, decoder);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static void main(String[] arguments) throws Exception {
        job = new ObjectMapper().readTree(System.in);
        readTopic("warm");
        System.gc();
        System.out.println(readTopic("timed"));
    }

    static String readTopic(String pass) throws Exception {
        result = new CompletableFuture<>();
        var rows = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("rows"), Serdes.Bytes(), Serdes.ByteArray());
        var topology = new Topology()
                .addSource("in", Serdes.Bytes().deserializer(), Serdes.ByteArray().deserializer(), job.get("topic").asText())
                .addProcessor("keep", IntoStore::new, "in")
                .addStateStore(rows.withLoggingDisabled().withCachingDisabled(), "keep");
        var settings = new Properties();
        settings.put("bootstrap.servers", job.get("kafka").asText());
        settings.put("application.id", job.get("group").asText() + pass);
        settings.put("state.dir", job.get("state").asText());
        settings.put("consumer.max.poll.records", "10000");
        settings.put("buffered.records.per.partition", "100000");
        settings.put("enable.metrics.push", "false");
        try (var streams = new KafkaStreams(topology, settings)) {
            streams.setUncaughtExceptionHandler(error -> {
                result.completeExceptionally(error);
                return org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler
                        .StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            return result.get();
        }
    }
}
