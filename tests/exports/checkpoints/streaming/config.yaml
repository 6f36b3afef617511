decoder: ParaformerSANMDecoder
decoder_conf:
  att_layer_num: 3
  attention_heads: 2
  dropout_rate: 0.0
  kernel_size: 11
  linear_units: 48
  num_blocks: 3
  sanm_shfit: 5
encoder: SANMEncoderChunkOpt
encoder_conf:
  attention_heads: 2
  dropout_rate: 0.0
  input_layer: pe_online
  kernel_size: 11
  linear_units: 48
  num_blocks: 2
  output_size: 32
  sanm_shfit: 0
frontend: WavFrontendOnline
frontend_conf:
  dither: 0.0
  frame_length: 25
  frame_shift: 10
  fs: 16000
  lfr_m: 7
  lfr_n: 6
  n_mels: 80
  window: hamming
model: ParaformerStreaming
model_conf:
  ctc_weight: 0.0
  predictor_bias: 1
predictor: CifPredictorV2
predictor_conf:
  idim: 32
  l_order: 1
  r_order: 1
  tail_threshold: 0.45
  threshold: 1.0
tokenizer: CharTokenizer
tokenizer_conf: {}
