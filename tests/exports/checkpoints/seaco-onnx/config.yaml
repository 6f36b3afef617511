decoder: ParaformerSANMDecoder
decoder_conf:
  att_layer_num: 2
  attention_heads: 2
  dropout_rate: 0.0
  kernel_size: 11
  linear_units: 48
  num_blocks: 3
  sanm_shfit: 0
encoder: SANMEncoder
encoder_conf:
  attention_heads: 2
  dropout_rate: 0.0
  input_layer: pe
  kernel_size: 11
  linear_units: 48
  num_blocks: 2
  output_size: 32
  sanm_shfit: 0
frontend: WavFrontend
frontend_conf:
  dither: 0.0
  frame_length: 25
  frame_shift: 10
  fs: 16000
  lfr_m: 7
  lfr_n: 6
  n_mels: 80
  window: hamming
model: SeacoParaformer
model_conf:
  NO_BIAS: 0
  ctc_weight: 0.0
  inner_dim: 32
  predictor_bias: 1
predictor: CifPredictorV3
predictor_conf:
  idim: 32
  l_order: 1
  noise_threshold2: 0.01
  r_order: 1
  smooth_factor2: 0.25
  tail_threshold: 0.45
  threshold: 1.0
  upsample_times: 3
  upsample_type: cnn_blstm
  use_cif1_cnn: false
seaco_decoder: ParaformerSANMDecoder
seaco_decoder_conf:
  attention_heads: 2
  dropout_rate: 0.0
  kernel_size: 11
  linear_units: 48
  use_output_layer: false
  wo_input_layer: true
tokenizer: CharTokenizer
tokenizer_conf: {}
