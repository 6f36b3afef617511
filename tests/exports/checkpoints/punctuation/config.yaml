encoder: SANMEncoder
encoder_conf:
  attention_heads: 4
  dropout_rate: 0.0
  input_layer: pe
  input_size: 32
  kernel_size: 11
  linear_units: 64
  num_blocks: 3
  output_size: 32
model: CTTransformer
model_conf:
  att_unit: 32
  embed_unit: 32
  punc_list:
  - <unk>
  - _
  - ，
  - 。
  - ？
  - 、
tokenizer: CharTokenizer
tokenizer_conf: {}
