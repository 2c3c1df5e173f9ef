// RUN: corelane opt %s -p cse | filecheck %s

// CHECK-LABEL: @repeats
// CHECK-NEXT: %[[SIN:.*]] = coreai.sin
// CHECK-NEXT: coreai.output %[[SIN]], %[[SIN]]
coreai.graph @repeats(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = coreai.sin %x : tensor<2xf32> -> tensor<2xf32>
  %1 = coreai.sin %x : tensor<2xf32> -> tensor<2xf32>
  coreai.output %0, %1 : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @near_misses
// CHECK-COUNT-2: coreai.gelu
// CHECK-COUNT-2: coreai.constant
coreai.graph @near_misses(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = coreai.gelu %x : tensor<f32> -> tensor<f32>
  %1 = coreai.gelu %x approximate = <tanh> : tensor<f32> -> tensor<f32>
  %2 = coreai.constant dense<0.0> : tensor<f32>
  %3 = coreai.constant dense<-0.0> : tensor<f32>
  coreai.output %0, %1, %2, %3 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: @branches_do_not_share
// CHECK-COUNT-2: coreai.cos
coreai.graph @branches_do_not_share(%x: tensor<f32>, %c: tensor<i1>) -> tensor<f32> {
  %0 = coreai.if %c {
    %1 = coreai.cos %x : tensor<f32> -> tensor<f32>
    coreai.yield %1 : tensor<f32>
  } else {
    %1 = coreai.cos %x : tensor<f32> -> tensor<f32>
    coreai.yield %1 : tensor<f32>
  } : tensor<i1> -> tensor<f32>
  coreai.output %0 : tensor<f32>
}
