import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's own handler on a loopback port, since its launcher binds every interface. */
class LoopbackMetastore {
  public static void main(String[] arguments) throws Exception {
    HiveConf conf = new HiveConf();
    // Creates the lock tables, which the automatic schema leaves out.
    TxnDbUtil.prepDb(conf);
    var handler = HiveMetaStore.newRetryingHMSHandler("test", conf, false);
    int port = Integer.parseInt(arguments[0]);
    var socket = new TServerSocket(new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    var processor = new ThriftHiveMetastore.Processor<>(handler);
    new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(processor)).serve();
  }
}
