import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
mean = strategy.reduce("MEAN", strategy.run(lambda: tf.constant(rank + 1.0)), axis=None)
print(f"rank {rank} of {strategy.num_replicas_in_sync}: mean {float(mean)}")
